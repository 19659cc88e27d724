"""``semisweep run`` starts a sweep on this machine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dashboards.views import open_view
from sweeps.execution.runner import start_sweep
from sweeps.results.summary import Summary
from sweeps.spec.loading import SpecSource, load_spec
from sweeps.store import folder as folders
from sweeps.store.folder import Folder


def run(
    spec: SpecSource,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Summary:
    """Run a sweep to its end.

    ``spec`` is a YAML file, a preset's name or a mapping; ``overrides`` maps dotted keys to
    values. Raises `InputError` for a bad spec or data, `SweepFailed` if no trial is usable, and
    KeyboardInterrupt, with the sweep resumable, if it is interrupted.
    """
    given = load_spec(spec, overrides)
    sweep_id = folders.new_id(given.name)
    folder = Folder(Path(out).expanduser().absolute() if out else folders.index() / sweep_id)
    return start_sweep(given.model_copy(update={"id": sweep_id}), folder, open_view(quiet))
