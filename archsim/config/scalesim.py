"""A SCALE-Sim .cfg as overrides of KEA-1."""

import configparser
from pathlib import Path

from archsim._files import read_text
from archsim.errors import InputError

_KEYS = {
    "run_name": ("name", ""),
    "arrayheight": ("mxu.rows", ""),
    "arraywidth": ("mxu.cols", ""),
    "ifmapsramszkb": ("spm_a.size", "KiB"),
    "filtersramszkb": ("spm_w.size", "KiB"),
    "ofmapsramszkb": ("acc.size", "KiB"),
    "dataflow": ("mxu.dataflow", ""),
}
_OFF = ("false", "no", "off", "0", "")
_SPARSE_FORM = "ellpack_block"
"""SCALE-Sim's name for the kept weights of each block with their places in it."""


def read_cfg(path: Path) -> dict[str, object]:
    entries = _entries(path)
    spellings = {key.lower(): key for key in entries}
    unread = {key.lower(): value for key, value in entries.items()}
    for required in ("ArrayHeight", "ArrayWidth"):
        if required.lower() not in unread:
            raise InputError(f"{path}: has no {required}. Give a SCALE-Sim configuration.")
    overrides: dict[str, object] = {"name": path.stem}
    for key, (ours, unit) in _KEYS.items():
        if key in unread:
            overrides[ours] = unread.pop(key) + unit
    notes = ["all that a .cfg does not give, the clock included, is as on kea1"]
    if unread.get("interfacebandwidth", "").upper() == "USER" and "bandwidth" in unread:
        del unread["interfacebandwidth"]
        width, *_ = unread.pop("bandwidth").split(",")
        overrides |= {"dram.bytes_per_cycle": width, "dma.bytes_per_cycle": width}
        notes.append("Bandwidth is one port here, which inputs, weights and outputs share")
    if unread.get("sparsitysupport", "false").lower() not in _OFF:
        overrides["mxu.sparsity"] = unread.pop("sparsitysupport")
        if unread.pop("optimizedmapping", "false").lower() not in _OFF:
            raise InputError(
                f"{path}: OptimizedMapping draws a random ratio for each row of weights, which archsim does not "
                "model. Set it to false, and give each layer its ratio in the topology."
            )
        if (form := unread.pop("sparserep", _SPARSE_FORM)).lower() != _SPARSE_FORM:
            notes.append(f"sparse weights are stored as {_SPARSE_FORM} here, not as {form}")
    if unread:
        notes.append(f"these keys of {path.name} have no meaning here: {', '.join(spellings[key] for key in unread)}")
    return overrides | {"notes": notes}


def _entries(path: Path) -> dict[str, str]:
    """The keys of all sections, as the file spells them."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    unindented = [line.strip() for line in read_text(path).split("\n")]  # or they would continue the line before
    try:
        parser.read_file(unindented, str(path))
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1, "")])[0][0]
        raise InputError(f"{path}:{line}: this line is repeated, or not valid in a .cfg. Correct it.") from None
    return {key: value.strip("\"'") for section in parser.values() for key, value in section.items()}
