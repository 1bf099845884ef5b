"""A SCALE-Sim .cfg as overrides of KEA-1."""

import configparser
from pathlib import Path
from typing import Any

from archsim._files import read_text
from archsim.errors import InputError

_KEYS = {
    "run_name": ("name", ""),
    "arrayheight": ("mxu.rows", ""),
    "arraywidth": ("mxu.cols", ""),
    "ifmapsramszkb": ("spm_a.size", "KiB"),
    "filtersramszkb": ("spm_w.size", "KiB"),
    "ofmapsramszkb": ("acc.size", "KiB"),
}


def read_cfg(path: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # keep the case, for the note
    try:
        parser.read_string("\n".join(line.strip() for line in read_text(path).split("\n")), str(path))
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1, "")])[0][0]
        raise InputError(f"{path}:{line}: this line is repeated, or not valid in a .cfg. Correct it.") from None
    given = {key.lower(): (key, value.strip("\"'")) for section in parser.values() for key, value in section.items()}
    for required in ("ArrayHeight", "ArrayWidth"):
        if required.lower() not in given:
            raise InputError(f"{path}: has no {required}. Give a SCALE-Sim configuration.")
    overrides: dict[str, Any] = {"name": path.stem}
    overrides |= {ours: given.pop(key)[1] + unit for key, (ours, unit) in _KEYS.items() if key in given}
    notes = ["all that a .cfg does not give, the clock included, is as on kea1"]
    if given.get("interfacebandwidth", ("", ""))[1].upper() == "USER" and "bandwidth" in given:
        del given["interfacebandwidth"]
        width = given.pop("bandwidth")[1].partition(",")[0]
        overrides |= {"dram.bytes_per_cycle": width, "dma.bytes_per_cycle": width}
        notes.append("Bandwidth is one port here, which inputs, weights and outputs share")
    if given.get("dataflow", ("", ""))[1].lower() == "ws":
        del given["dataflow"]
    if given:
        notes.append(f"these keys of {path.name} have no meaning here: {', '.join(key for key, _ in given.values())}")
    return overrides | {"notes": notes}
