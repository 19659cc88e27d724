"""A sweep on a cluster, as the submitting machine sees it.

Each ``submit`` or ``resume`` is a Ray job. Whatever else must happen there is an errand: a short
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
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dashboards.live import View
from sweeps.cluster.jobs_api import Cluster, RayJob, Unreachable
from sweeps.environment import without_credentials
from sweeps.store.state import SweepState, bare_state
from sweeps.store.submissions import Submission, forget, note_of, remembered
from trainables.errors import InputError

_ID, _ERRAND = "semisweep.id", "semisweep.errand"
_LIVE = ("PENDING", "RUNNING")
_UNDER_WAY = re.compile(r"^Training on ", re.MULTILINE)
_RAYS_OWN = re.compile(r"Running entrypoint for job |\d{4}-\d\d-\d\d \S+\s+INFO ")
_START_SECONDS, _STOP_SECONDS, _POLL_SECONDS = 45, 60, 0.25


def sweeps_on(cluster: Cluster) -> dict[str, list[RayJob]]:
    """Each sweep's jobs, oldest first."""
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

    def start(self, request: dict[str, Any], carried: bytes | None) -> None:
        """Returns once the cluster has checked the sweep, or is taking long over its data."""
        jobs = self.jobs()
        if jobs and jobs[-1]["status"] in _LIVE:
            raise InputError(f"{self.id}: is already running on {self._cluster.address}.")
        is_new = request["action"] == "run"
        # Never a deleted job's id: Ray may still be watching that one, and would fail this one.
        job_id = self.id if is_new else f"{self.id}-resume-{secrets.token_hex(3)}"
        self._submit(job_id, request, carried, {_ID: self.id})
        if is_new:
            self.submission.remember()
        deadline = time.monotonic() + _START_SECONDS
        while (job := self._cluster.job(job_id))["status"] in _LIVE:
            if _UNDER_WAY.search(self._cluster.logs(job_id)) or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        log = self._log(job)
        if job["status"] == "FAILED" and not any(line.startswith("Sweep ") for line in log):
            self._cluster.delete(job_id)  # it changed nothing, and must not pass for the outcome
            if is_new:
                forget(self.id)
        else:
            storage = self._summary(job).get("storage") or self.submission.storage
            replace(self.submission, storage=storage).remember()
        if job["status"] == "FAILED":
            raise self._failure(job, log)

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
            return state | {"status": "failed", "error": str(self._failure(job, self._log(job)))}
        return state | {"status": "stopped", "error": "Its driver was killed."}

    def status(self) -> SweepState:
        if jobs := self.jobs():
            return self.state(jobs)
        # Ray forgets its jobs with its head node, and the sweep's folder or storage may remain.
        with self.errand({"action": "status"}, View()) as answer:
            found = json.loads((answer / "state.json").read_bytes())
        return found | {"address": self._cluster.address}

    def logs(self, follow: bool) -> Iterator[str]:
        jobs = self.jobs()
        if not jobs:
            with self.errand({"action": "fetch", "files": ["log.txt"]}, View()) as answer:
                yield from "".join(
                    p.read_text("utf-8") for p in answer.glob("log.txt")
                ).splitlines()
        for job in jobs:
            yield from self._follow(job, 1.0) if follow else self._log(job)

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
            raise OSError(f"{error} If it is gone for good, remove {note_of(self.id)}") from None
        if any(job["status"] in _LIVE for job in jobs):
            raise InputError(f"{self.id}: is running. Stop it first.")
        request = {"action": "delete", "was_submitted": bool(jobs or self.id in remembered())}
        with self.errand(request, view):
            for job in jobs:
                self._cluster.delete(job["submission_id"])
        forget(self.id)

    @contextmanager
    def errand(self, request: dict[str, Any], view: View) -> Iterator[Path]:
        """Yields a scratch folder with the files that it answered with."""
        job_id = f"{self.id}-{request['action']}-{secrets.token_hex(3)}"
        self._submit(job_id, request | {"answer": job_id}, None, {_ERRAND: self.id})
        with tempfile.TemporaryDirectory() as scratch:
            try:
                for line in self._follow(self._cluster.job(job_id), _POLL_SECONDS):
                    if line.startswith("error: "):
                        view = View()  # it is raised below
                    view.warn(line[9:]) if line.startswith("warning: ") else view.say(line)
                if (job := self._cluster.job(job_id))["status"] != "SUCCEEDED":
                    raise self._failure(job, self._log(job))
                with tempfile.TemporaryFile() as answer:
                    answer.writelines(self._cluster.log_file(job, f"semisweep/{job_id}.zip"))
                    zipfile.ZipFile(answer).extractall(scratch)
            finally:
                with suppress(OSError):
                    self._stop(job_id)
                    self._cluster.delete(job_id)
            yield Path(scratch)

    def _submit(
        self, job_id: str, request: dict[str, Any], carried: bytes | None, metadata: dict[str, str]
    ) -> None:
        from importlib.metadata import version

        theirs, ours = self._cluster.ray_version(), version("ray")
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise InputError(
                f"{self._cluster.address}: runs Ray {theirs}, and this semisweep works with Ray "
                f"{ours}. Install the same release of semisweep here and on the cluster."
            )
        request = request | {"id": self.id, "storage": self.submission.storage}
        if (uri := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith(("http://", "https://")):
            request["tracking_uri"] = without_credentials(uri)
        package = io.BytesIO()
        with zipfile.ZipFile(package, "w") as archive:
            archive.writestr("request.json", json.dumps(request), zipfile.ZIP_DEFLATED)
            if carried:
                archive.writestr("carried.zip", carried)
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

    def _follow(self, job: RayJob, pause: float) -> Iterator[str]:
        shown = 0
        while True:
            lines = self._log(job)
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
        """Empty until the sweep has written one."""
        with suppress(OSError, ValueError):
            if job.get("driver_node_id"):
                return json.loads(
                    b"".join(self._cluster.log_file(job, f"semisweep/{self.id}.json"))
                )
        return {}

    def _failure(self, job: RayJob, log: list[str]) -> Exception:
        text, where = "\n".join(log), self._cluster.address
        if job.get("driver_exit_code") == 127 or "No module named 'sweeps" in text:
            return InputError(
                f"{where}: the `python` on its head node's PATH has no semisweep. Install the same "
                "release on every node."
            )
        _, found, message = f"\n{text}".rpartition("\nerror: ")
        message = message if found else "\n".join(log[-5:]) or str(job.get("message"))
        return (InputError if job.get("driver_exit_code") == 2 else OSError)(message)
