"""The images or clips behind a sheet's rows, not yet decoded."""

import io
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trainables.data.files import CLIPS, IMAGES, File

MediaKind = Literal["image", "audio"]


@dataclass(frozen=True, slots=True)
class Item:
    """One example: a file, an encoded file's bytes or an array of pixels."""

    content: Any
    start: float = 0.0
    seconds: float | None = None
    """With ``start``, the part of a longer recording that is meant."""

    def open(self) -> Any:
        if self.content is None:
            raise ValueError("it holds no bytes")
        if not isinstance(self.content, File):
            return io.BytesIO(self.content)
        # Pillow's plugins need more of a file than pyarrow's objects have.
        is_part = self.start or self.seconds
        return self.content.open() if is_part else io.BytesIO(self.content.read())


@dataclass(frozen=True)
class Media:
    kind: MediaKind
    files: Sequence[File]
    recipe: Any
    """Plain values that, with the files' content, settle what the items are."""
    items: Callable[[], Iterator[Item]]
    places: Sequence[Hashable] | None = None
    """For items in files of their own: equal where two rows mean the same one."""


def kind_of(suffix: str) -> MediaKind | None:
    return "image" if suffix in IMAGES else "audio" if suffix in CLIPS else None


def loose_files(kind: MediaKind, items: Sequence[Item]) -> Media:
    """Items that are files of their own, or parts of them."""
    files = {item.content.path: item.content for item in items}
    numbers = {path: number for number, path in enumerate(files)}
    recipe = [(numbers[item.content.path], item.start, item.seconds) for item in items]
    places = [(os.path.normpath(item.content.path), item.start, item.seconds) for item in items]
    return Media(kind, list(files.values()), recipe, lambda: iter(items), places)
