"""Reads an .npz file: one array of images or rows, and others with one value per example."""

import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainables.data.files import File
from trainables.data.media import Item, Media
from trainables.data.reading import ColumnRole
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, choices, shown

_CHANNELS = (1, 3, 4)


def read_npz(name: str, file: File, settings: DataSettings) -> Sheet:
    try:
        with np.load(file.open(), allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: not an .npz of plain arrays: {error}") from None
    arrays = {k: a[:, 0] if a.ndim == 2 and a.shape[1] == 1 else a for k, a in arrays.items()}
    usable = [key for key, array in arrays.items() if 2 <= array.ndim <= 4]
    key = settings.input or (usable[0] if len(usable) == 1 else "")
    if key not in usable:
        raise InputError(
            f"{name}: data.input should name the array of images or rows. {choices(key, usable)}"
        )
    inputs = arrays[key]
    columns = {k: a for k, a in arrays.items() if a.shape == (len(inputs),)}
    rows = np.arange(1, len(inputs) + 1)
    if inputs.ndim == 2:
        kept = {
            k: a
            for k, a in columns.items()
            if len(columns) == 1 or k in (settings.target, settings.group, "y", "label", "labels")
        }
        return Sheet(name, pa.table({f"{key}_{i}": c for i, c in enumerate(inputs.T)} | kept), rows)
    media = Media("image", [file], key, lambda: _images(name, key, inputs, settings))
    roles = (ColumnRole(name=key, role="input"),)
    return Sheet(name, pa.table(columns), rows, media=media, roles=roles)


def _images(name: str, key: str, images: NDArray[Any], settings: DataSettings) -> Iterator[Item]:
    if images.ndim == 4 and images.shape[3] not in _CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    if images.dtype.kind not in "biuf" or (images.ndim == 4 and images.shape[3] not in _CHANNELS):
        raise InputError(
            f"{name}: {shown(key)} is {images.dtype} {images.shape}, which are not images."
        )
    low, high = float(images.min()), float(images.max())
    if not np.isfinite(high - low):
        row = np.argmin(np.isfinite(images).reshape(len(images), -1).all(1))
        raise InputError(f"{name}, row {row + 1}: the image holds NaN or infinity.")
    # The pixel ranges are fixed, because one fitted to each file would differ between the splits.
    ranges = [(0, 1), (-1, 1), (0, 255)] if images.dtype.kind in "fb" else [(0, 255)]
    fitting = [(a, b) for a, b in ranges if a - (b - a) / 10 <= low and high <= b + (b - a) / 10]
    # Fractions that span only a few of the 256 levels would be rounded away.
    is_faint = bool(fitting) and 0 < high - low < (fitting[0][1] - fitting[0][0]) / 16
    is_lossy = is_faint and not settings.format_1 and bool((images % 1).any())
    if not fitting or is_lossy or (fitting[0][1] == 255 and low < 0):
        raise InputError(
            f"{name}: {shown(key)} runs from {low:g} to {high:g}. Scale pixels to 0..1, "
            "-1..1 or 0..255."
        )
    low, high = fitting[0]
    for image in images:
        scaled = (image - np.float32(low)) * (255 / (high - low))
        pixels = scaled.round().clip(0, 255).astype(np.uint8)
        yield Item(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
