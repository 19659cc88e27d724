"""This module defines the errors that users see, and helpers that word their messages."""

import difflib
import reprlib
from collections.abc import Iterable, Sequence

MAX_LISTED = 8


class InputError(ValueError):
    """A spec, data set or argument is wrong. The message says where and how."""


class TrainingFailed(RuntimeError):
    """Training could not go on, or gave no usable model."""


def shown(value: object) -> str:
    """Return a user's value, quoted and cut to a readable length."""
    short = reprlib.Repr()
    short.maxstring = 80
    return short.repr(value)


def choices(found: object, allowed: Iterable[str]) -> str:
    """Suggest the nearest of ``allowed`` to ``found``, then list them."""
    names = list(allowed)
    by_lower = {name.lower(): name for name in names}
    near = difflib.get_close_matches(str(found).lower(), by_lower, n=1)
    hint = f"Did you mean {by_lower[near[0]]!r}? " if near else ""
    more = f" and {len(names) - 40} more" if len(names) > 40 else ""
    return f"{hint}Allowed: {', '.join(names[:40])}{more}."


def several(problems: Sequence[str], count: int, noun: str) -> InputError:
    """Return one error that lists the first few of ``count`` problems."""
    more = count - min(len(problems), MAX_LISTED)
    total = [f"{count:,} {noun} in all{f', {more:,} of them not listed' * bool(more)}."]
    return InputError("\n".join([*problems[:MAX_LISTED], *total * (count > 1)]))
