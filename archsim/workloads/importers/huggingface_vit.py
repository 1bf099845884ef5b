"""What a ViT's config.json says of its images and its head, and its preprocessor_config.json."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, JsonValue

from archsim._files import read_json
from archsim.config.machine import Section
from archsim.config.quantities import Count, Positive
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.workloads.builtin.network import PIXELS
from archsim.workloads.builtin.vit import Vit, vit
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim.workloads.transformer import Transformer

_PREPROCESSOR = "preprocessor_config.json"
_UNLABELLED_CLASSES = 2
_FILTERS = {2: "bilinear", 3: "bicubic"}
"""By Pillow's numbers."""


def _pair(size: object) -> object:
    if isinstance(size, dict) and size.keys() == {"height", "width"}:
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else size


def _listed(value: object) -> object:
    return [value] if isinstance(value, int | float) else value


_Pair = Annotated[tuple[Count, Count], BeforeValidator(_pair)]
"""Height, then width."""


class Images(Section):
    image_size: _Pair = (224, 224)
    patch_size: _Pair = (16, 16)
    num_channels: Count = 3
    architectures: tuple[str, ...] = ()
    id2label: dict[str, JsonValue] | None = None
    num_labels: Annotated[int, Field(ge=0)] | None = None

    @property
    def classes(self) -> int | None:
        """None for the encoder alone. A config that names no architecture has a head if it has labels."""
        labels = len(self.id2label or ()) if self.num_labels is None else self.num_labels
        if any(name.strip().lower() == "vitmodel" for name in self.architectures):
            return None
        return labels or (_UNLABELLED_CLASSES if self.architectures and self.num_labels is None else None)


class _Preprocessor(Section):
    """The defaults are those of transformers' ViTImageProcessor."""

    do_resize: bool = True
    size: _Pair | dict[Literal["shortest_edge"], Count] = (224, 224)
    resample: Literal[2, 3] = 2
    do_center_crop: bool = False
    crop_size: _Pair | None = None
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool = True
    image_mean: Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=1)] = (0.5,)
    image_std: Annotated[tuple[Positive, ...], BeforeValidator(_listed), Field(min_length=1)] = (0.5,)
    # These change nothing, since archsim lays out and converts an image as the model's input needs it.
    do_convert_rgb: bool = True
    data_format: str = ""
    default_to_square: Literal[True] = True
    do_pad: Literal[False] = False
    feature_extractor_type: str = ""
    image_processor_type: str = ""
    processor_class: str = ""

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """Of pixels from 0 to 1."""
        white = 255 * (self.rescale_factor if self.do_rescale else 1)
        mean, std = (self.image_mean, self.image_std) if self.do_normalize else ((0,), (1,))
        return np.array(mean) / white, np.array(std) / white


def read_vit(name: str, config: Transformer, images: Images, params: Vit, folder: Path) -> Graph:
    """The preprocessor's settings lie beside the config, or else beside the weights."""
    size = (params.resolution, params.resolution) if params.resolution else images.image_size
    if size[0] < images.patch_size[0] or size[1] < images.patch_size[1]:
        key = "--param resolution" if params.resolution else f"{name}: image_size"
        raise InputError(f"{key} is smaller than the patch_size of {list(images.patch_size)}. Make it larger.")
    places = [folder / _PREPROCESSOR, *([Path(params.weights) / _PREPROCESSOR] if params.weights else [])]
    file = next((place for place in places if place.is_file()), None)
    preprocessor = _read_preprocessor(file) if file else _Preprocessor()
    mean, std = preprocessor.mean_and_std()
    least, most = PIXELS.real(np.array(DType.INT8.limits))
    fits_int8 = least <= -mean.max() / std.min() and (1 - mean.min()) / std.min() <= most
    params = params.model_copy(update={"classes": params.classes or images.classes})
    graph = vit(name, config, params, (*size, images.num_channels), images.patch_size, PIXELS if fits_int8 else None)
    settings = {"mean": mean.tolist(), "std": std.tolist(), **_resizing(preprocessor, file)}
    notes = () if params.classes else ("the encoder runs without its pooler",)
    return replace(graph, image_settings=settings, notes=(*graph.notes, *notes))


def _read_preprocessor(file: Path) -> _Preprocessor:
    given = read_json(file)
    if isinstance(given, dict):  # null means unset, and an underscore marks transformers' own records
        given = {key: value for key, value in given.items() if value is not None and not key.startswith("_")}
    return validated(_Preprocessor, given, str(file))


def _resizing(preprocessor: _Preprocessor, file: Path | None) -> Mapping[str, object]:
    size, kept = preprocessor.size, preprocessor.crop_size
    if isinstance(size, dict):
        height = width = size.get("shortest_edge", 1)
    else:
        height, width = size
    crop = 1.0
    if preprocessor.do_center_crop:
        if not (preprocessor.do_resize and kept and kept[0] * width == kept[1] * height and kept[0] <= height):
            raise InputError(
                f"{file}: do_center_crop needs do_resize, and a crop_size that is the same share of size on both "
                "sides. Correct it, or remove the file and give --param crop."
            )
        crop = kept[0] / height
    return {"crop": crop, "stretch": not isinstance(size, dict), "resample": _FILTERS[preprocessor.resample]}
