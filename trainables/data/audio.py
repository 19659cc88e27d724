"""Decodes clips to log-mel frames, with a 25 ms window every 10 ms."""

import io
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from trainables.data.media import SLACK_SECONDS, Item
from trainables.data.settings import DataSettings

DTYPE = "float16"
MAX_SECONDS = 120
_HIGHEST_RATE = 16_000
_LOG_EPSILON = 1e-6
_UNKNOWN_BYTES = 0x7FFF0000
"""The header of a WAV that was written to a pipe claims at least this many bytes."""


def inspect(item: Item) -> int:
    """Return the clip's sample rate, reading only its header."""
    with _open(item) as clip:
        return int(clip.samplerate)


def inspect_and_decode(item: Item, form: dict[str, Any]) -> tuple[Any, NDArray[Any]]:
    return inspect(item), decode(item, form)


def choose_format(rates: Iterable[int], settings: DataSettings) -> dict[str, Any]:
    rate = settings.sample_rate or min(Counter(rates).most_common(1)[0][0], _HIGHEST_RATE)
    return {"sample_rate": rate, "shape": [80 if rate >= _HIGHEST_RATE else 40]}


def decode(item: Item, form: dict[str, Any]) -> NDArray[Any]:
    """Return the clip's log-mel frames ``[T, mels]``."""
    rate = form["sample_rate"]
    return log_mel(read_samples(item, rate), rate, form["shape"][0]).astype(DTYPE)


def read_samples(item: Item, wanted_rate: int) -> NDArray[Any]:
    """Return the clip in mono, resampled and peak-normalised."""
    samples, rate = _mono(item)
    if rate != wanted_rate:
        samples = soxr.resample(samples, rate, wanted_rate)
    return samples / (np.abs(samples).max(initial=0) or 1)


def cut_out(item: Item) -> bytes:
    """Return a segment of a recording as a WAV file of its own."""
    content = io.BytesIO()
    soundfile.write(content, *_mono(item), format="WAV", subtype="FLOAT")
    return content.getvalue()


def _mono(item: Item) -> tuple[NDArray[Any], int]:
    with _open(item) as clip:
        if _is_truncated(clip):
            raise ValueError("it is cut short: its header promises more than the file holds")
        rate, unit = clip.samplerate, clip.samplerate if item.in_samples else 1
        start, seconds = round(item.start * rate / unit), item.seconds and item.seconds / unit
        count = clip.frames - start
        if seconds and item.tolerance and count / rate < seconds + item.tolerance:
            seconds = None
        if seconds and seconds > count / rate + SLACK_SECONDS:
            raise ValueError(f"it ends {seconds - count / rate:.2f} s before its segment does")
        count = count if seconds is None else min(count, round(seconds * rate))
        if start < 0 or count <= 0:
            raise ValueError(f"it has no sound from {start / rate:g} s on")
        if count > MAX_SECONDS * rate:
            raise ValueError(f"it lasts {count / rate:.0f} s, and the limit is {MAX_SECONDS} s")
        clip.seek(start)
        samples = clip.read(count, "float32", always_2d=True).mean(1)
    if len(samples) < count or not np.isfinite(samples).all():
        raise ValueError("it is cut short or holds NaN")
    return samples, rate


def log_mel(samples: NDArray[Any], rate: int, mels: int) -> NDArray[Any]:
    """Compute a log-mel power spectrogram, with centred Hann windows and HTK mel filters."""
    window, filters = _window_and_filters(rate, mels)
    size = len(window)
    padded = np.pad(samples, size // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: rate // 100]
    spectra = np.fft.rfft(frames * window)
    return np.asarray(np.log((spectra.real**2 + spectra.imag**2) @ filters + _LOG_EPSILON))


@cache
def _window_and_filters(rate: int, mels: int) -> tuple[NDArray[Any], NDArray[Any]]:
    length = rate // 40
    size = 1 << (length - 1).bit_length()
    margin = (size - length) // 2
    window = np.pad(np.hanning(length + 1)[:-1], (margin, size - length - margin))
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), mels + 2))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    filters = np.stack([np.interp(hertz, edges[m : m + 3], [0, 1, 0]) for m in range(mels)], 1)
    return window.astype(np.float32), filters.astype(np.float32)


def _is_truncated(clip: soundfile.SoundFile) -> bool:
    """Detect a truncated WAV, which libsndfile reads without an error and only logs."""
    sizes = re.search(r"^data *: (\d+) \(should be (\d+)\)", clip.extra_info, re.MULTILINE)
    return bool(sizes and 1.01 * int(sizes[2]) < int(sizes[1]) < _UNKNOWN_BYTES)


def _open(item: Item) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(item.open())
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string.rstrip(".")) from None
