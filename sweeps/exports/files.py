"""Names an export's files. This module imports nothing heavy, since a cluster's client needs it."""

import shutil
from pathlib import Path

WEIGHTS = "weights.safetensors"
FILES = ("model", WEIGHTS, "config.yaml")
"""These are written in order, so a folder that has the last one has them all."""


def link_weights(export: Path) -> None:
    """Give the model's weights their second name, at the top of the export, in no more space."""
    source = export / "model/data" / WEIGHTS
    try:
        (export / WEIGHTS).hardlink_to(source)
    except OSError:  # FAT disks and mounted buckets have no links
        shutil.copyfile(source, export / WEIGHTS)
