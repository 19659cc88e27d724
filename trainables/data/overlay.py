"""Redirects absolute paths to copies of the files that came from another machine.

A spec, a manifest and an error message can therefore use the same paths on both machines.
"""

import os
from pathlib import Path

ROOTS: list[Path] = []
"""Each of these folders stands in for ``/``, and later ones are searched first."""


def local_path(path: str) -> str:
    """Return where the file that an absolute ``path`` names is on this machine."""
    for root in reversed(ROOTS):
        if (copy := root / os.path.normpath(path).lstrip("/")).exists():
            return str(copy)
    return path
