"""CENT's energy, as its authors count it."""

from collections.abc import Mapping

from archsim.config.cent import BANKS_PER_GROUP, COMMANDS, VALUE_BYTES, Cent

_PARTS = {
    "DRAM": ("activate", "read", "write"),
    "near-bank units": ("mac",),
    "pins and controllers": ("pins", "controller", "phy"),
    "standby": ("active_cycle", "precharged_cycle", "control_cycle"),
    "buffers": ("gb_read", "gb_write", "sb_read", "sb_write", "fetch"),
    "PNM": ("riscv_cycle", "red", "exp", "acc"),
    "CXL": ("link",),
}


def command_actions(issued: Mapping[str, float], machine: Cent) -> dict[str, float]:
    """From the count of each DRAM command to that of each action in the machine's energy table."""

    def total(*commands: str) -> float:
        return sum(issued[command] for command in commands)

    banks = machine.device.banks
    return {
        "activate": issued["ACT"] + banks * total("ACT16", "REF"),
        "read": total("RD", "RDCP", "RDMAC16", "RDAF16") + banks * issued["AF16"],
        "write": total("WR", "WRCP", "WRMAC16") + banks * issued["WRA16"],
        "mac": issued["MAC16"] + issued["MAC"] / banks + issued["EWMUL16"] / BANKS_PER_GROUP,
        "pins": total("RD", "WR", "WRGB", "WRMAC16", "RDMAC16", "RDAF16", "WRA16"),
        "controller": total(*COMMANDS) - total("ACT", "ACT16", "PRE", "PREA", "TMOD"),
        "phy": total(*COMMANDS),
        "gb_read": issued["WRCP"],
        "gb_write": total("WRGB", "RDCP"),
    }


def standby_actions(cycles: float, active_cycles: float, channels: int, machine: Cent) -> dict[str, float]:
    """Of some channels of one device, and their share of its control."""
    charged = 1 if machine.corrections.standby_all_channels else 1 / machine.device.channels
    return {
        "active_cycle": charged * active_cycles,
        "precharged_cycle": charged * max(cycles * channels - active_cycles, 0),
        "control_cycle": cycles * channels / machine.device.channels,
    }


def joules(actions: Mapping[str, float], machine: Cent) -> dict[str, float]:
    """By part. The link's action is one value."""
    picojoules = machine.energy.model_dump()
    picojoules["link"] *= 8 * VALUE_BYTES if machine.corrections.link_per_bit else 1
    return {part: 1e-12 * sum(actions.get(key, 0) * picojoules[key] for key in keys) for part, keys in _PARTS.items()}
