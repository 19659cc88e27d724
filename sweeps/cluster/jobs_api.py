"""Calls Ray's Jobs REST API. Ray's own client would add a second of imports to ``status``."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from trainables.errors import InputError, shown

RayJob = dict[str, Any]
_DOWNLOAD_SECONDS = 7 * 24 * 3600
"""Ray's own limit of 30 s is on a whole download. A silent one still ends at our timeout."""


class Unreachable(OSError):
    pass


def _token() -> str:
    """Read the authentication token from the places where Ray looks for it."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return ""
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or "~/.ray/auth_token").expanduser()
    return path.read_text().strip() if named or path.exists() else ""


class Cluster:
    def __init__(self, address: str, timeout: float = 30) -> None:
        address = address.strip() if "://" in address else f"http://{address.strip()}"
        try:
            parts = urlsplit(address)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if "@" in address:
            raise InputError("--address: holds a credential. Pass the token in RAY_AUTH_TOKEN.")
        if not is_valid:
            raise InputError(
                "--address: should be the URL of Ray's dashboard, such as http://127.0.0.1:8265; "
                f"found {shown(address)}"
            )
        self.address, self._timeout = address.partition("#")[0].rstrip("/"), timeout

    def ping(self) -> None:
        self._json("/api/version")

    def jobs(self) -> list[RayJob]:
        """Return the cluster's Ray jobs, oldest first."""
        return sorted(self._json("/api/jobs/"), key=lambda job: job.get("start_time") or 0)

    def job(self, job_id: str) -> RayJob:
        return self._json(f"/api/jobs/{quote(job_id)}")

    def logs(self, job_id: str) -> str:
        return str(self._json(f"/api/jobs/{quote(job_id)}/logs")["logs"])

    def submit(
        self,
        job_id: str,
        entrypoint: str,
        package: bytes,
        variables: Mapping[str, str],
        metadata: Mapping[str, str],
    ) -> None:
        """Submit a Ray job. ``package`` is a zip file, which becomes its working folder."""
        name = f"_ray_pkg_{hashlib.sha256(package).hexdigest()[:16]}.zip"
        self._call("PUT", f"/api/packages/gcs/{name}", data=package, timeout=600)
        job = {"submission_id": job_id, "entrypoint": entrypoint, "metadata": metadata}
        environment = {"working_dir": f"gcs://{name}", "env_vars": variables}
        self._call("POST", "/api/jobs/", json=job | {"runtime_env": environment})

    def stop(self, job_id: str) -> None:
        self._call("POST", f"/api/jobs/{quote(job_id)}/stop")

    def delete(self, job_id: str) -> None:
        self._call("DELETE", f"/api/jobs/{quote(job_id)}")

    def log_file(self, job: RayJob, name: str) -> Iterator[bytes]:
        """Stream a file from the log folder of a Ray job's node. Ray can fetch no other files."""
        query = {"node_id": job["driver_node_id"], "filename": name, "lines": -1}
        query["timeout"] = _DOWNLOAD_SECONDS
        with self._call("GET", "/api/v0/logs/file", params=query, stream=True) as response:
            try:
                yield from response.iter_content(1 << 20)
            except requests.RequestException:
                raise Unreachable(f"{self.address}: broke off a download. Try again.") from None

    def _json(self, path: str) -> Any:
        try:
            return self._call("GET", path).json()
        except requests.JSONDecodeError:
            raise InputError(f"{self.address}: answers, but is not Ray's dashboard.") from None

    def _call(self, method: str, path: str, **options: Any) -> requests.Response:
        def sign(request: Any) -> Any:
            if token := _token():
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        options.setdefault("timeout", self._timeout)
        try:
            response = requests.request(method, self.address + path, auth=sign, **options)
        except requests.RequestException as error:
            cause = "in time" if isinstance(error, requests.Timeout) else "at all"
            raise Unreachable(
                f"{self.address}: doesn't answer {cause}. Is the cluster up, and is this its "
                "dashboard's address?"
            ) from None
        if response.status_code in (401, 403):
            problem = "refuses this token" if _token() else "needs a token"
            raise InputError(
                f"{self.address}: {problem}. Put the cluster's in RAY_AUTH_TOKEN or "
                "~/.ray/auth_token; for a cluster without one, set RAY_AUTH_MODE=disabled."
            )
        if not response.ok:
            last = (response.text.strip().splitlines() or [response.reason])[-1][:300]
            raise OSError(f"{self.address}{path}: answers {response.status_code}: {last}")
        return response
