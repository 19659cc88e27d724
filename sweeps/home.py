"""Where sweeps and the default MLflow store live."""

import os
import re
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("SEMISWEEP_HOME") or "~/.semisweep").expanduser().absolute()


def cache_folder() -> Path:
    return home() / "cache"


def default_store() -> Path:
    return home() / "mlflow.db"


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{path}"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(default_store())


def without_credentials(text: str) -> str:
    """``text`` with the user, password and query of every URI in it left out."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))
