"""What can be done with a sweep by name, wherever it is. Each call imports only what it needs.

``sweep`` is an id, a name, a folder or a place in a storage. ``address`` is a cluster's URL, which
a sweep that was submitted from this machine doesn't need.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeps import folder as folders
from sweeps.cluster.submissions import Submission, remembered
from sweeps.finding import SweepName, find
from sweeps.folder import Folder
from sweeps.home import default_address
from sweeps.states import State, bare_state, local_state
from trainables.errors import InputError

if TYPE_CHECKING:
    from dashboards.live import View
    from sweeps.spec_files import SpecSource
    from sweeps.summary import Summary

_STOP_SECONDS, _LIST_SECONDS = 120, 3


def _view(quiet: bool) -> "View":
    from dashboards.live import PlainView, View

    return View() if quiet else PlainView()


def submit(
    spec: "SpecSource",
    *,
    address: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = True,
) -> str:
    """Hand a sweep to a Ray cluster, and return its id once the cluster has checked it."""
    from sweeps.cluster.jobs_api import Cluster
    from sweeps.cluster.remote import Remote
    from sweeps.spec_files import load_spec

    given = load_spec(spec, overrides)
    given.require_validation()
    if not (address := address or default_address()):
        raise InputError(
            "--address: is required, such as http://127.0.0.1:8265, or RAY_API_SERVER_ADDRESS."
        )
    cluster, sweep_id = Cluster(address), folders.new_id(given.name)
    cluster.ray_version()  # a wrong address or token is reported before the data is read
    from sweeps.cluster.bundle import bundle

    request, carried = bundle(given.model_copy(update={"id": sweep_id}), quiet)
    remote = Remote(Submission(sweep_id, cluster.address, given.storage), cluster)
    remote.start(request | {"action": "run"}, carried)
    return sweep_id


def resume(
    sweep: SweepName,
    *,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> "Summary | str":
    """Continue a sweep, or extend it to ``trials`` in all.

    Here it runs to its end, as `run` does. On a cluster it returns the id, as `submit` does.
    ``overrides`` may change what leaves its trials comparable: resources, or where the data lies.
    """
    changes = {**(overrides or {}), **({} if trials is None else {"search.trials": trials})}
    if isinstance(found := find(sweep, address), Folder):
        from sweeps.runner import resume_here

        return resume_here(found, changes, quiet)
    from sweeps.spec_files import plain_values

    found.start({"action": "resume", "changes": plain_values(changes)}, None)
    return found.id


def list_sweeps(*, address: str | None = None) -> list[State]:
    """Oldest first: a cluster's sweeps, or else those run or submitted from this machine."""
    submitted = {} if address else remembered()
    local = {} if address else folders.known()
    states = [local_state(name, folder) for name, folder in local.items() if name not in submitted]
    addresses = {address} if address else {each.address for each in submitted.values()}
    if addresses:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor() as pool:
            for found in pool.map(
                lambda a: _states_on(a, None if address else submitted), addresses
            ):
                states += found
    return sorted(states, key=lambda state: state["created"])


def _states_on(address: str, submitted: Mapping[str, Submission] | None) -> list[State]:
    from concurrent.futures import ThreadPoolExecutor

    from sweeps.cluster.jobs_api import Cluster
    from sweeps.cluster.remote import Remote, sweeps_on

    cluster = Cluster(address, _LIST_SECONDS) if submitted else Cluster(address)
    wanted = [each for each in (submitted or {}).values() if each.address == address]
    try:
        jobs = sweeps_on(cluster)
    except (OSError, InputError) as error:
        if submitted is None:
            raise
        return [
            bare_state(s.id, "unknown", address, s.created) | {"error": str(error)} for s in wanted
        ]
    wanted = wanted or [Submission(sweep_id, cluster.address) for sweep_id in jobs]
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda s: Remote(s, cluster).state(jobs.get(s.id, [])), wanted))


def status(sweep: SweepName, *, address: str | None = None) -> State:
    """Its ``summary.json`` so far, with ``status``, ``address``, ``job`` and ``created``."""
    found = find(sweep, address)
    if isinstance(found, Folder):
        return local_state(found.path.name, found, ask_storage=True)
    return found.status()


def logs(sweep: SweepName, *, follow: bool = False, address: str | None = None) -> Iterator[str]:
    """The lines that it has printed and, with ``follow``, those to come until it ends."""
    found = find(sweep, address)
    return _local_logs(found, follow) if isinstance(found, Folder) else found.logs(follow)


def _local_logs(folder: Folder, follow: bool) -> Iterator[str]:
    shown = 0
    while True:
        goes_on = follow and folder.is_running()
        if folder.log.exists():
            with folder.log.open("rb") as file:
                file.seek(shown)
                *lines, _unfinished = file.read().split(b"\n")
            shown += sum(len(line) + 1 for line in lines)
            yield from (line.decode(errors="replace") for line in lines)
        if not goes_on:
            return
        time.sleep(0.5)


def stop(sweep: SweepName, *, address: str | None = None) -> State:
    """Stop it as Ctrl-C would, wait for that, and return its state."""
    if not isinstance(found := find(sweep, address), Folder):
        found.stop()
        return found.status()
    deadline = time.monotonic() + _STOP_SECONDS
    while found.is_running():
        if time.monotonic() > deadline:
            raise OSError(f"{sweep}: was asked to stop, and has not yet.")
        found.stop_request.touch()
        time.sleep(0.1)
    found.stop_request.unlink(missing_ok=True)
    state = local_state(found.path.name, found, ask_storage=True)
    if state["status"] == "running":
        raise InputError(f"{sweep}: is running on another machine. Stop it there, or by --address.")
    return state


def delete(sweep: SweepName, *, address: str | None = None) -> None:
    """Remove its folder, its copy in storage and its MLflow runs. A running sweep is refused."""
    if isinstance(found := find(sweep, address), Folder):
        from sweeps.deleting import delete_here

        delete_here(found, _view(True))
    else:
        found.delete(_view(True))


def export(
    sweep: SweepName,
    *,
    out: str | os.PathLike[str] | None = None,
    trial: int | None = None,
    register: str | None = None,
    address: str | None = None,
    quiet: bool = True,
) -> Path | None:
    """Write the winner, or any ``trial``, to ``out``; ``register`` it in MLflow's registry."""
    if not out and not register:
        raise InputError("--out: is required, unless --register is given.")
    target = Path(out).expanduser().absolute() if out else None
    if target and folders.is_occupied(target):
        raise InputError(f"{target}: holds something. --out takes a new or empty folder.")
    found = find(sweep, address)
    with ExitStack() as stack:
        if isinstance(found, Folder):
            from sweeps.exporting import export_here

            files = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            export_here(found, files, trial, register, _view(quiet))
        else:
            request = {"action": "export", "trial": trial, "register": register}
            files = stack.enter_context(found.errand(request, _view(quiet)))
        if target:
            target.mkdir(parents=True, exist_ok=True)
            for entry in sorted(files.iterdir(), reverse=True):  # config.yaml last
                shutil.move(entry, target)
    return target


def report(
    *sweeps: SweepName, out: str | os.PathLike[str] | None = None, address: str | None = None
) -> Path:
    """Write one sweep's HTML report, or the comparison of several, and return its path."""
    found = [find(sweep, address) for sweep in sweeps]
    if not found:
        raise InputError("report: needs a sweep.")
    from sweeps.reporting import open_source, write_report

    path = Path(out).expanduser() if out else Path("comparison.html")
    if not out and len(found) == 1:
        path = found[0].report if isinstance(found[0], Folder) else Path(f"{found[0].id}.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out: should be an .html file; found {path}")
    sources = []
    for each in found:
        if isinstance(each, Folder):
            sources.append(open_source(each))
            continue
        request = {"action": "fetch", "files": ["summary.json", "spec.yaml", "journal.log"]}
        with each.errand(request, _view(True)) as files:
            sources.append(open_source(Folder(files)))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_report(sources, path)
    return path.absolute()
