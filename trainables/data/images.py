"""Decodes images to one size and one number of channels."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from trainables.data.media import Item
from trainables.data.settings import DataSettings

DTYPE = "uint8"
_LARGEST_KEPT, _SHRUNK_TO, _SMALLEST = 96, 64, 8
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "F")


def inspect(item: Item) -> tuple[int, int, bool]:
    """Height, width and whether it has colour, from the header alone."""
    image = _open(item)
    return image.height, image.width, image.mode not in _GREY


def choose_format(seen: Iterable[tuple[int, int, bool]], settings: DataSettings) -> dict[str, Any]:
    """The commonest size if it is small, and grey only if every image is."""
    counts = Counter(seen)
    height, width, _ = counts.most_common(1)[0][0]
    if settings.image_size:
        height = width = settings.image_size
    elif max(height, width) > _LARGEST_KEPT:
        height = width = _SHRUNK_TO
    channels = 3 if any(colour for *_, colour in counts) else 1
    return {"shape": [channels, max(height, _SMALLEST), max(width, _SMALLEST)]}


def decode(item: Item, form: dict[str, Any]) -> NDArray[Any]:
    """``[1, C, H, W]``, upright, with anything transparent laid on white."""
    channels, height, width = form["shape"]
    image = _open(item)
    image.draft(None, (2 * max(height, width),) * 2)  # a large JPEG decodes at a fraction
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("I", "I;16", "I;16B", "F"):  # Pillow would clip these at 255
        scale = 255 if image.mode == "F" else 1 / 257
        image = Image.fromarray((np.asarray(image) * scale).round().clip(0, 255).astype(DTYPE))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L")
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(1, height, width, channels).transpose(0, 3, 1, 2)


def _open(item: Item) -> Image.Image:
    if isinstance(item.content, np.ndarray):
        return Image.fromarray(item.content)
    try:
        return Image.open(item.open())
    except UnidentifiedImageError:
        raise ValueError("it is in no known image format") from None
