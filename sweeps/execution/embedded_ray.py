"""Starts a private Ray that listens on loopback only and contacts no other host."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sweeps.environment import environment
from trainables.garbage import gc_paused

_BOOTSTRAP = "ray_bootstrap_config.yaml"


def private_settings(
    scratch: Path, environ: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the environment variables to set, and the arguments for ``ray.init``."""
    tuning = {
        # glibc otherwise hands each large tensor back to the system and faults it in again.
        "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
        # Tune's workers have a runtime environment, so those started in advance go unused.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # At Ray's default of 15, any other busy process would starve the workers.
        "RAY_worker_niceness": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    variables = {name: environ.get(name, value) for name, value in tuning.items()} | {
        "HOME": str(_stand_in_home(scratch / "home", Path(environ.get("HOME") or Path.home()))),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray otherwise looks up a route to a public address, then listens on every interface.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    arguments = {"address": "local", "include_dashboard": False, "_temp_dir": str(scratch)}
    return variables, arguments


def _stand_in_home(path: Path, real: Path) -> Path:
    """Make a home with links to all of the real one, and the file that stops Ray's cloud probes.

    A starting Ray asks cloud metadata addresses which cloud it is on, even with usage statistics
    off, unless that file is in its home. The user's own home is no place to leave it.
    """
    path.mkdir()
    with suppress(OSError):  # a service account may have no home
        for entry in real.iterdir():
            if entry.name != _BOOTSTRAP:
                (path / entry.name).symlink_to(entry)
    (path / _BOOTSTRAP).write_text("{}\n")
    return path


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def has_cluster() -> bool:
    """Return whether `ray_session` would join a Ray that is not private."""
    # An http address is the Jobs API's, which is for ``submit``.
    address = os.environ.get("RAY_ADDRESS", "")
    is_named = address not in ("local", "") and not address.startswith(("http://", "https://"))
    return is_named or _is_connected()


@contextmanager
def ray_session() -> Iterator[bool]:
    """Use the Ray that the caller has started or ``RAY_ADDRESS`` names, or start a private one.

    Yields whether it is private.
    """
    if _is_connected():
        yield False
        return
    with ExitStack() as stack:
        variables: dict[str, str] = {"RAY_USAGE_STATS_ENABLED": "0"}
        arguments: dict[str, Any] = {}
        private = not has_cluster()
        if private:
            # Ray's sockets go in here, and a socket's path may be about 100 bytes at most.
            parent = os.environ.get("RAY_TMPDIR", "/tmp")
            scratch = tempfile.TemporaryDirectory("", "ray-", parent, ignore_cleanup_errors=True)
            variables, arguments = private_settings(Path(stack.enter_context(scratch)), os.environ)
        # Older releases of Ray print a warning unless this is set, and newer ones default to it.
        unasked = "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"
        with environment(variables | {unasked: os.environ.get(unasked, "0")}):
            # In a notebook, Ray would ask for ipywidgets, which only its own displays need.
            logging.getLogger("ray.widgets.util").setLevel(logging.WARNING)
            import ray

            if private:
                stack.enter_context(_settings_reread())
            stack.callback(_shut_down)
            ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **arguments)
        yield private


def _shut_down() -> None:
    """If another thread collected one of Tune's old references meanwhile, Ray would exit."""
    with gc_paused():
        sys.modules["ray"].shutdown()


@contextmanager
def _settings_reread() -> Iterator[None]:
    """Ray reads its loopback flag, token and config once, and a caller may have imported it."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    def reread() -> None:
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    reread()
    try:
        with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        reread()
