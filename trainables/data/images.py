"""Decodes images to one size and one number of channels."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from trainables.data.media import Item
from trainables.data.settings import DataSettings

DTYPE = "uint8"
_LARGEST_KEPT, _SHRUNK_TO, _SMALLEST = 96, 64, 8
_HIGH_DEPTH_MODES = ("I", "I;16", "I;16B", "F")
_GREY_MODES = ("1", "L", "LA", *_HIGH_DEPTH_MODES)


def inspect(item: Item) -> tuple[int, int, bool, int]:
    """Return the upright height and width, whether the image has colour, and its white level.

    Only an image of more than 8 bits is decoded, because few of those use their full range. The
    white level of any other image is returned as 0.
    """
    image = _open(item)
    # If a PNG's header has no EXIF data, getexif() decodes the whole image to look for it.
    rotated = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) >= 5
    height, width = image.size if rotated else image.size[::-1]
    white = 0
    if image.mode in _HIGH_DEPTH_MODES:
        white = 2 ** max(round(float(np.asarray(image).max())), 1).bit_length() - 1
    return height, width, image.mode not in _GREY_MODES, white


def choose_format(
    seen: Iterable[tuple[int, int, bool, int]], settings: DataSettings
) -> dict[str, Any]:
    """Choose the commonest size if it is small, and greyscale only if every image is grey."""
    counts = Counter(seen)
    height, width, *_ = counts.most_common(1)[0][0]
    if settings.image_size:
        height = width = settings.image_size
    elif max(height, width) > _LARGEST_KEPT:
        height = width = _SHRUNK_TO
    channels = 3 if any(colour for _, _, colour, _ in counts) else 1
    white = max(white for *_, white in counts) or 2**16 - 1
    return {"shape": [channels, max(height, _SMALLEST), max(width, _SMALLEST)], "white": white}


def decode(item: Item, form: dict[str, Any]) -> NDArray[Any]:
    """Return the upright image as ``[1, C, H, W]``, with any transparency composited on white."""
    channels, height, width = form["shape"]
    image = _open(item)
    image.draft(None, (2 * max(height, width),) * 2)  # A large JPEG is decoded scaled down.
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _HIGH_DEPTH_MODES:  # Pillow would clip these at 255.
        scale = 255 / form["white"]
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
