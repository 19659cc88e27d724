"""Manages a sweep on a cluster from the machine that submitted it.

Each ``submit`` or ``resume`` is a Ray job. Whatever else must happen there is a command: a short
job that is deleted once its answer has been fetched.
"""

import io
import json
import os
import re
import secrets
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dashboards.live import View
from sweeps.cluster.events import Event, parse_events
from sweeps.cluster.jobs_api import Cluster, RayJob, Unreachable
from sweeps.environment import without_credentials
from sweeps.store.state import SweepState, bare_state
from sweeps.store.submissions import Submission, forget, remembered, submission_path
from trainables.errors import InputError

_ID, _COMMAND = "semisweep.id", "semisweep.command"
_LIVE = ("PENDING", "RUNNING")
_RAYS_OWN = re.compile(r"Running entrypoint for job |\d{4}-\d\d-\d\d \S+\s+INFO ")
_START_SECONDS, _STOP_SECONDS, _POLL_SECONDS = 45, 60, 0.25


def sweeps_on(cluster: Cluster) -> dict[str, list[RayJob]]:
    """Return each sweep's Ray jobs, oldest first."""
    found: dict[str, list[RayJob]] = {}
    for job in cluster.jobs():
        if sweep_id := (job.get("metadata") or {}).get(_ID):
            found.setdefault(sweep_id, []).append(job)
    return found


class RemoteSweep:
    def __init__(self, submission: Submission, cluster: Cluster | None = None) -> None:
        self.submission, self.id = submission, submission.id
        self._cluster = cluster or Cluster(submission.address)

    def jobs(self) -> list[RayJob]:
        return sweeps_on(self._cluster).get(self.id, [])

    def start(self, request: dict[str, Any], files: bytes | None) -> None:
        """Submit a run or a resume, and wait until it trains, fails or takes long over its data."""
        jobs = self.jobs()
        if jobs and jobs[-1]["status"] in _LIVE:
            raise InputError(f"{self.id}: is already running on {self._cluster.address}.")
        is_new = request["action"] == "run"
        # Never a deleted job's id: Ray may still be watching that one, and would fail this one.
        job_id = self.id if is_new else f"{self.id}-resume-{secrets.token_hex(3)}"
        self._submit(job_id, request, files, {_ID: self.id})
        if is_new:
            self.submission.remember()
        deadline = time.monotonic() + _START_SECONDS
        while (job := self._cluster.job(job_id))["status"] in _LIVE:
            if ("stage", "training") in self._events(job) or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        events = self._events(job)
        failure = self._failure(job) if job["status"] == "FAILED" else None
        if failure and ("stage", "started") not in events:
            self._cluster.delete(job_id)  # it changed nothing, and must not pass for the outcome
            if is_new:
                forget(self.id)
        else:
            storage = self._summary(job).get("storage") or self.submission.storage
            replace(self.submission, storage=storage).remember()
        if failure:
            raise failure

    def state(self, jobs: list[RayJob]) -> SweepState:
        state = bare_state(self.id, "unknown", self._cluster.address, self.submission.created)
        if not jobs:
            return state | {
                "error": "The cluster has no job of it. `semisweep status` looks further."
            }
        job, summary = jobs[-1], self._summary(jobs[-1])
        state |= summary | {"job": job["submission_id"], "created": jobs[0]["start_time"] / 1000}
        code = job.get("driver_exit_code")
        if job["status"] in _LIVE:
            return state | {"status": job["status"].lower(), "error": None, "verdict": None}
        if job["status"] == "SUCCEEDED":
            return state | {"status": "finished"}
        if job["status"] == "STOPPED" or code == 130:
            has_ended = summary.get("status") in ("finished", "failed")
            return state if has_ended else state | {"status": "stopped"}
        if code in (1, 2) or not summary:
            return state | {"status": "failed", "error": str(self._failure(job))}
        return state | {"status": "stopped", "error": "Its driver was killed."}

    def status(self) -> SweepState:
        if jobs := self.jobs():
            return self.state(jobs)
        # Ray forgets its jobs with its head node, and the sweep's folder or storage may remain.
        with self.run_command({"action": "status"}, View()) as answer:
            found = json.loads((answer / "state.json").read_bytes())
        return found | {"address": self._cluster.address}

    def logs(self, follow: bool) -> Iterator[str]:
        jobs = self.jobs()
        if not jobs:
            with self.run_command({"action": "fetch", "files": ["log.txt"]}, View()) as answer:
                yield from "".join(
                    p.read_text("utf-8") for p in answer.glob("log.txt")
                ).splitlines()
        for job in jobs:
            yield from self._follow(job, self._log, 1.0) if follow else self._log(job)

    def stop(self) -> None:
        for job in self.jobs():
            if job["status"] in _LIVE:
                self._stop(job["submission_id"])

    def delete(self, view: View) -> None:
        try:
            jobs = self.jobs()
        except Unreachable as error:
            if self.id not in remembered():
                raise
            raise OSError(
                f"{error} If it is gone for good, remove {submission_path(self.id)}"
            ) from None
        if any(job["status"] in _LIVE for job in jobs):
            raise InputError(f"{self.id}: is running. Stop it first.")
        request = {"action": "delete", "was_submitted": bool(jobs or self.id in remembered())}
        with self.run_command(request, view):
            for job in jobs:
                self._cluster.delete(job["submission_id"])
        forget(self.id)

    @contextmanager
    def run_command(self, request: dict[str, Any], view: View) -> Iterator[Path]:
        """Run a short Ray job, and yield a temporary folder with the files that it wrote."""
        job_id = f"{self.id}-{request['action']}-{secrets.token_hex(3)}"
        self._submit(job_id, request, None, {_COMMAND: self.id})
        with tempfile.TemporaryDirectory() as scratch:
            try:
                job = self._cluster.job(job_id)
                for kind, text in self._follow(job, self._events, _POLL_SECONDS):
                    if kind in ("say", "warn"):
                        getattr(view, kind)(text)
                if (job := self._cluster.job(job_id))["status"] != "SUCCEEDED":
                    raise self._failure(job)
                with tempfile.TemporaryFile() as answer:
                    answer.writelines(self._cluster.log_file(job, f"semisweep/{job_id}.zip"))
                    zipfile.ZipFile(answer).extractall(scratch)
            finally:
                with suppress(OSError):
                    self._stop(job_id)
                    self._cluster.delete(job_id)
            yield Path(scratch)

    def _submit(
        self, job_id: str, request: dict[str, Any], files: bytes | None, metadata: dict[str, str]
    ) -> None:
        from importlib.metadata import version

        request = request | {"job": job_id, "id": self.id, "storage": self.submission.storage}
        if (uri := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith(("http://", "https://")):
            request["tracking_uri"] = without_credentials(uri)
        package = io.BytesIO()
        with zipfile.ZipFile(package, "w") as archive:
            archive.writestr("request.json", json.dumps(request), zipfile.ZIP_DEFLATED)
            if files:
                archive.writestr("carried.zip", files)
        # Ray otherwise kills a job 3 s after asking it to stop.
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)}
        entrypoint = f"exec python -m sweeps.cluster.job {version('semisweep')}"
        self._cluster.submit(job_id, entrypoint, package.getvalue(), variables, metadata)

    def _stop(self, job_id: str) -> None:
        self._cluster.stop(job_id)
        deadline = time.monotonic() + 2 * _STOP_SECONDS
        while self._cluster.job(job_id)["status"] in _LIVE:
            if time.monotonic() > deadline:
                raise OSError(f"{job_id}: was asked to stop, and has not yet.")
            time.sleep(_POLL_SECONDS)

    def _follow[T](
        self, job: RayJob, read: Callable[[RayJob], list[T]], pause: float
    ) -> Iterator[T]:
        shown = 0
        while True:
            lines = read(job)
            yield from lines[shown:]
            shown = max(shown, len(lines))
            if job["status"] not in _LIVE:
                return
            time.sleep(pause)
            job = self._cluster.job(job["submission_id"])

    def _log(self, job: RayJob) -> list[str]:
        *lines, unfinished = self._cluster.logs(job["submission_id"]).split("\n")
        lines += [unfinished] * bool(unfinished and job["status"] not in _LIVE)
        return [line for line in lines if not _RAYS_OWN.match(line)]

    def _summary(self, job: RayJob) -> dict[str, Any]:
        """Return the sweep's ``summary.json``, which is empty until it has been written."""
        with suppress(OSError, ValueError):
            return json.loads(self._read(job, f"{self.id}.json"))
        return {}

    def _events(self, job: RayJob) -> list[Event]:
        return parse_events(self._read(job, f"{job['submission_id']}.events"))

    def _read(self, job: RayJob, name: str) -> bytes:
        """Read a file that the job writes for its client. One that isn't there yet is empty."""
        if not job.get("driver_node_id"):
            return b""
        try:
            return b"".join(self._cluster.log_file(job, f"semisweep/{name}"))
        except Unreachable:
            raise
        except OSError:
            return b""

    def _failure(self, job: RayJob) -> Exception:
        events, code = self._events(job), job.get("driver_exit_code")
        message = dict(events).get("error") or "\n".join(self._log(job)[-5:]) or job.get("message")
        if not events and code in (1, 2, 127):
            return InputError(
                f"{self._cluster.address}: semisweep could not start there. The `python` on every "
                f"node's PATH needs the same release as this machine. It said:\n{message}"
            )
        return (InputError if code == 2 else OSError)(message)
