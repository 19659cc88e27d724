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
_DEEP = ("I", "I;16", "I;16B", "F")
_GREY = ("1", "L", "LA", *_DEEP)


def inspect(item: Item) -> tuple[int, int, bool, int]:
    """Upright height and width, whether it has colour, and the value that stands for white.

    Only an image of more than 8 bits is decoded for this, since few use all of theirs.
    """
    image = _open(item)
    # Asking a PNG that has no EXIF up front would decode it in search of some.
    turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) >= 5
    height, width = image.size if turned else image.size[::-1]
    white = 0
    if image.mode in _DEEP:
        white = 2 ** max(round(float(np.asarray(image).max())), 1).bit_length() - 1
    return height, width, image.mode not in _GREY, white


def choose_format(
    seen: Iterable[tuple[int, int, bool, int]], settings: DataSettings
) -> dict[str, Any]:
    """The commonest size if it is small, and grey only if every image is."""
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
    """``[1, C, H, W]``, upright, with anything transparent laid on white."""
    channels, height, width = form["shape"]
    image = _open(item)
    image.draft(None, (2 * max(height, width),) * 2)  # a large JPEG decodes at a fraction
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _DEEP:  # Pillow would clip these at 255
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
