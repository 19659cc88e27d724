"""Remembers on which cluster each submitted sweep is, so that commands need only its id."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sweeps.folder import write_text
from sweeps.home import home


@dataclass(frozen=True)
class Submission:
    id: str
    address: str
    storage: str | None = None
    created: float = field(default_factory=time.time)

    def remember(self) -> None:
        self._path().parent.mkdir(parents=True, exist_ok=True)
        write_text(self._path(), json.dumps(asdict(self)))

    def forget(self) -> None:
        self._path().unlink(missing_ok=True)

    def _path(self) -> Path:
        return home() / "submitted" / f"{self.id}.json"


def remembered() -> dict[str, Submission]:
    paths = (home() / "submitted").glob("*.json")
    return {path.stem: Submission(**json.loads(path.read_bytes())) for path in paths}
