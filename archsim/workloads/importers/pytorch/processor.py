"""How a model's makers prepare an image for it, done by the image processor that transformers has for it."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from archsim.errors import InputError
from archsim.workloads.importers.pytorch.exporting import first_line, quiet

if TYPE_CHECKING:
    from PIL.Image import Image

_PROBE = (512, 512)


class Processor:
    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        try:
            with quiet():
                self._own = AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
        except Exception as error:  # transformers raises many kinds
            raise InputError(f"{name}: transformers cannot build its image processor ({first_line(error)}).") from error

    @property
    def size(self) -> tuple[int, int]:
        """The height and width that it gives a square photo."""
        from PIL import Image

        return self._pixels(Image.new("RGB", _PROBE)).shape[-2:]

    @property
    def settings(self) -> dict[str, object]:
        """Its mean and std as values of `--param`, for a user who changes some other step."""
        if not getattr(self._own, "do_normalize", False):
            return {"preprocess": "unit"}
        return {"mean": self._own.image_mean, "std": self._own.image_std}

    def __call__(self, image: "Image", height: int, width: int) -> np.ndarray:
        """Real values as [height, width, channels]. Where its own size is another, the photo is stretched to fit."""
        image = image.convert("RGB")
        pixels = self._pixels(image)
        if pixels.shape[-2:] != (height, width):
            fitted = image.resize((width, height), self._own.resample)
            pixels = self._pixels(fitted, do_resize=False, do_center_crop=False, do_pad=False)
        if pixels.size != pixels.shape[-3] * height * width:
            raise InputError(f"{self._name}: its image processor gives the shape {list(pixels.shape)}. Give a .npy.")
        return np.moveaxis(pixels.reshape(-1, height, width), 0, 2)

    def _pixels(self, image: "Image", **changes: bool) -> np.ndarray:
        with quiet():
            return self._own(images=image, return_tensors="pt", **changes)["pixel_values"].numpy()
