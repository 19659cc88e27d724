"""Reads the environment variables that say where sweeps, storage, Ray and MLflow are."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("SEMISWEEP_HOME") or "~/.semisweep").expanduser().absolute()


def cache_folder() -> Path:
    return home() / "cache"


def default_storage() -> str | None:
    return os.environ.get("SEMISWEEP_STORAGE") or None


def default_address() -> str | None:
    """Return the URL of Ray's Jobs API, if one of Ray's own environment variables gives it."""
    named = (os.environ.get(name, "") for name in ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"))
    return next((address for address in named if address.startswith(("http://", "https://"))), None)


def in_ray_job() -> bool:
    """Return whether this process was submitted to a cluster."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def default_store() -> Path:
    return home() / "mlflow.db"


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{path}"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(default_store())


def mlflow_server() -> str | None:
    """Return the URL at which a browser finds the tracking server, if there is one."""
    if not tracking_uri().startswith(("http://", "https://")):
        return None
    return without_credentials(os.environ.get("SEMISWEEP_MLFLOW_LINK") or tracking_uri())


def without_credentials(text: str) -> str:
    """Remove the user, password and query from every URI in ``text``."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
