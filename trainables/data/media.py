"""Describes the images or clips that a sheet's rows refer to, before they are decoded."""

import io
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trainables.data.files import CLIPS, IMAGES, File

MediaKind = Literal["image", "audio"]
SLACK_SECONDS = 0.1
"""A stated duration may be this far from the true one."""
_AUDIO_SIGNATURES = (b"fLaC", b"OggS", b"ID3", b"FORM", b"\xff\xfb", b"\xff\xf3")
_MORE: dict[str, MediaKind] = {
    **dict.fromkeys((".jfif", ".jpe", ".pjpeg", ".jp2", ".avif", ".pbm", ".pnm", ".tga"), "image"),
    **dict.fromkeys((".wave", ".aif", ".aifc", ".oga", ".au", ".caf", ".sph", ".w64"), "audio"),
}
"""Format 1 passed over files with these suffixes."""


@dataclass(frozen=True, slots=True)
class Item:
    """An item is one example: a file, an encoded file's bytes or an array of pixels."""

    content: Any
    start: float = 0.0
    seconds: float | None = None
    """Together with ``start``, this selects a segment of a longer recording."""
    in_samples: bool = False
    """Whether ``start`` and ``seconds`` count samples instead."""
    tolerance: float = 0.0
    """If this is set, a recording is cut only where it lasts this many seconds longer or more."""

    @property
    def is_segment(self) -> bool:
        return bool(self.start or self.seconds)

    def segment(self) -> tuple[Any, ...]:
        extras = (self.in_samples, self.tolerance) if self.in_samples or self.tolerance else ()
        return self.start, self.seconds, *extras

    def open(self) -> Any:
        if self.content is None:
            raise ValueError("it holds no bytes")
        if not isinstance(self.content, File):
            return io.BytesIO(self.content)
        # Read whole files into memory, because pyarrow's files lack methods that Pillow needs.
        is_part = self.start or (self.seconds and not self.tolerance)
        return self.content.open() if is_part else io.BytesIO(self.content.read())


@dataclass(frozen=True)
class Media:
    kind: MediaKind
    files: Sequence[File]
    recipe: Any
    """These JSON values and the files' contents determine the items, and so the cache key."""
    items: Callable[[], Iterator[Item]]
    places: Sequence[Hashable] | None = None
    """If the items are separate files, two rows have equal places when they name the same item."""


def kind_of(suffix: str, format_1: bool = False) -> MediaKind | None:
    if not format_1 and suffix in _MORE:
        return _MORE[suffix]
    return "image" if suffix in IMAGES else "audio" if suffix in CLIPS else None


def kind_of_content(content: bytes) -> MediaKind:
    return "audio" if content.startswith(_AUDIO_SIGNATURES) or content[8:12] == b"WAVE" else "image"


def suffix_for(content: bytes) -> str:
    """Return the suffix that a file of these bytes should have."""
    if kind_of_content(content) == "audio":
        import soundfile

        name = soundfile.info(io.BytesIO(content)).format.removesuffix("EX")
    else:
        from PIL import Image

        name = str(Image.open(io.BytesIO(content)).format)
    return {"MPO": ".jpeg", "JPEG2000": ".jp2"}.get(name, f".{name.lower()}")


def loose_files(kind: MediaKind, items: Sequence[Item]) -> Media:
    """Return the `Media` for items that are separate files, or segments of such files."""
    files = {item.content.path: item.content for item in items}
    numbers = {path: number for number, path in enumerate(files)}
    recipe = [(numbers[item.content.path], *item.segment()) for item in items]
    places = [(os.path.normpath(item.content.path), *item.segment()) for item in items]
    return Media(kind, list(files.values()), recipe, lambda: iter(items), places)
