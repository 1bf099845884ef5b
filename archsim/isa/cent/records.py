"""Records: the data-free requests that a device's dispatcher hands to its channels, and that an AiM trace lists."""

from typing import NamedTuple

from archsim.config.cent import COMMANDS, Command

MASK_BITS = 32
ALL_CHANNELS = 2**MASK_BITS - 1
ACTIVATION_ROW = 2**29
"""The tables of activation functions lie from this row on, apart from all data."""
BARRIER, NOTHING = -1, -2
"""What stands for the command of a record that issues none."""


class Form(NamedTuple):
    final: Command | int
    fields: str
    """In the order of a trace's line."""


FORMS = {
    "W MEM": Form("WR", "ch bank row"),
    "R MEM": Form("RD", "ch bank row"),
    "AiM WR_SBK": Form("WR", "gpr mask bank row"),
    "AiM RD_SBK": Form("RD", "gpr mask bank row"),
    "AiM MAC_SBK": Form("MAC", "n mask bank row"),
    "AiM COPY_BKGB": Form("RDCP", "n mask bank row"),
    "AiM COPY_GBBK": Form("WRCP", "n mask bank row"),
    "AiM MAC_ABK": Form("MAC16", "n mask row"),
    "AiM EWMUL": Form("EWMUL16", "n mask row"),
    "AiM AF": Form("AF16", "mask"),
    "AiM WR_ABK": Form("WRA16", "gpr mask row"),
    "AiM WR_GB": Form("WRGB", "n gpr mask"),
    "AiM WR_BIAS": Form("WRMAC16", "gpr mask"),
    "AiM RD_MAC": Form("RDMAC16", "gpr mask"),
    "AiM RD_AF": Form("RDAF16", "gpr mask"),
    "AiM SYNC": Form(BARRIER, ""),
    "AiM EOC": Form(BARRIER, ""),
    "AiM EWADD": Form(NOTHING, "n gpr gpr"),
    "W GPR": Form(NOTHING, "gpr"),
    "R GPR": Form(NOTHING, "gpr"),
    "W CFR": Form(NOTHING, "bank row"),
    "R CFR": Form(NOTHING, "bank row"),
}
_FINAL = {name: final if isinstance(final, int) else COMMANDS.index(final) for name, (final, _) in FORMS.items()}


class Record(NamedTuple):
    """`n` requests on each channel of `mask`, in which bit c is channel c."""

    final: int
    """The command that completes each request, once its row is open: an index into COMMANDS."""
    mask: int
    n: int
    bank: int
    row: int
    name: str


def record(name: str, mask: int = ALL_CHANNELS, n: int = 1, bank: int = 0, row: int = 0) -> Record:
    return Record(_FINAL[name], mask, n, bank, ACTIVATION_ROW + row if name == "AiM AF" else row, name)


SYNC, EOC = record("AiM SYNC"), record("AiM EOC")
