"""CENT's block diagram, from a machine's settings."""

from archsim.config.cent import Cent
from archsim.config.diagram import Block, Cause, Diagram, Wire

_CAUSES = {
    "pim": Cause("the PIM channels", "PIM"),
    "pnm": Cause("the near-memory units", "PNM", "PNM"),
    "cxl": Cause("the CXL links", "CXL", "CXL lanes"),
    "host": Cause("the host", "host", "host"),
}
_LINKS = (
    ("host", "switch"),
    ("switch", "CXL"),
    ("CXL", "Shared Buffer"),
    ("Shared Buffer", "PIM"),
    ("Shared Buffer", "PNM"),
)


def diagram(machine: Cent) -> Diagram:
    device = machine.device
    blocks = (
        Block("host", 0, 0.5, ("samples each token",)),
        Block("switch", 1, 0.5, (f"{machine.cxl.switch_lanes} lanes",)),
        Block("CXL", 2, 0.5, (f"{machine.cxl.lanes} lanes among all",)),
        Block("Shared Buffer", 3, 0.5, (f"{device.shared_buffer_slots:,} slots",)),
        Block("PIM", 4, 0, (f"{device.channels} channels", f"{device.banks} banks each")),
        Block("PNM", 4, 1, (f"{machine.pnm.units} units",)),
    )
    wires = tuple(Wire(*link, is_two_way=True) for link in _LINKS)
    return Diagram(blocks, wires, _CAUSES, (2, f"each of {machine.devices} devices"))
