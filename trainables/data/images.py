"""Decodes images to one size and one number of channels."""

import io
from collections import Counter
from collections.abc import Iterable, Mapping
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
Inspected = tuple[int, int, bool, tuple[float, float] | None]


def inspect(item: Item) -> Inspected:
    """Return the upright height and width, whether the image has colour, and its range of values.

    Only an image of more than 8 bits is decoded to find a range, because few of those fill theirs.
    """
    return _inspected(_open(item))


def inspect_and_decode(item: Item, form: dict[str, Any]) -> tuple[Inspected, NDArray[Any]]:
    """Do both on one opening, which is a third of the time that a small image takes."""
    return _inspected(image := _open(item)), _pixels(image, form)


def _inspected(image: Image.Image) -> Inspected:
    # If a PNG's header has no EXIF data, getexif() decodes the whole image to look for it.
    rotated = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) >= 5
    height, width = image.size if rotated else image.size[::-1]
    span = None
    if image.mode in _HIGH_DEPTH_MODES:
        pixels = _finite(image)
        span = float(pixels.min()), float(pixels.max())
    return height, width, image.mode not in _GREY_MODES, span


def choose_format(seen: Iterable[Inspected], settings: DataSettings) -> dict[str, Any]:
    """Choose the commonest size if it is small, and greyscale only if every image is grey."""
    seen = list(seen)
    height, width, _ = Counter(each[:3] for each in seen).most_common(1)[0][0]
    if settings.image_size:
        height = width = settings.image_size
    elif max(height, width) > _LARGEST_KEPT:
        height = width = _SHRUNK_TO
    channels = 3 if any(colour for _, _, colour, _ in seen) else 1
    shape = [channels, max(height, _SMALLEST), max(width, _SMALLEST)]
    spans = np.array([span for *_, span in seen if span])
    return {"shape": shape} | (_levels(spans, settings) if len(spans) else {"white": 2**16 - 1})


def _levels(spans: NDArray[Any], settings: DataSettings) -> dict[str, Any]:
    """Choose what stands for white and black: whole bits if the set fills them, else its range."""
    if not settings.format_1 and (usual := np.median(spans[:, 1] - spans[:, 0])):
        # One image with a wild pixel must not turn the others black.
        distances = np.abs(spans - np.median(spans, 0)).max(1)
        spans = spans[distances <= 10 * max(usual, np.quantile(distances, 0.9, method="lower"))]
    low, high = float(spans.min()), float(spans.max())
    white = 2 ** max(round(high), 1).bit_length() - 1
    if settings.format_1 or low == high or (low >= 0 and white / 4 <= high - low and high <= white):
        return {"white": white}
    return {"white": high, "black": low}


def _finite(image: Image.Image) -> NDArray[Any]:
    if not np.isfinite(pixels := np.asarray(image)).all():
        raise ValueError("it holds NaN or infinity")
    return pixels


def decode(item: Item, form: dict[str, Any]) -> NDArray[Any]:
    """Return the upright image as ``[1, C, H, W]``."""
    return _pixels(_open(item), form)


def _pixels(image: Image.Image, form: dict[str, Any]) -> NDArray[Any]:
    channels, height, width = form["shape"]
    image = _upright(image, form, 2 * max(height, width)).convert("RGB" if channels == 3 else "L")
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(1, height, width, channels).transpose(0, 3, 1, 2)


def thumbnail(item: Item, form: Mapping[str, Any], side: int) -> bytes:
    """Return the image as a PNG that is at most ``side`` pixels wide and high."""
    image = upright(item, form, side).convert("RGB")
    image.thumbnail((side, side))
    return as_png(image)


def as_png(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def upright(item: Item, form: Mapping[str, Any], side: int) -> Image.Image:
    """Return the image in 8 bits, on white. A large JPEG is scaled down to ``side`` or more."""
    return _upright(_open(item), form, side)


def _upright(image: Image.Image, form: Mapping[str, Any], side: int) -> Image.Image:
    image.draft(None, (side, side))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _HIGH_DEPTH_MODES:  # Pillow would clip these at 255.
        black = form.get("black", 0)
        scaled = (_finite(image) - black) * (255 / (form["white"] - black))
        image = Image.fromarray(scaled.round().clip(0, 255).astype(DTYPE))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _open(item: Item) -> Image.Image:
    if isinstance(item.content, np.ndarray):
        return Image.fromarray(item.content)
    try:
        return Image.open(item.open())
    except UnidentifiedImageError:
        raise ValueError("it is in no known image format") from None
