"""The ATen operators that become Graph nodes directly, by their names without the overload."""

from archsim.workloads.importers.pytorch.converters import arithmetic, layers, layout, reducing
from archsim.workloads.importers.pytorch.site import Converter

VIEWS = layout.VIEWS
CONVERTERS: dict[str, Converter] = {
    **VIEWS,
    **layout.CONVERTERS,
    **arithmetic.CONVERTERS,
    **reducing.CONVERTERS,
    **layers.CONVERTERS,
}
