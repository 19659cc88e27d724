"""``semisweep submit`` hands a sweep to a Ray cluster."""

from collections.abc import Mapping
from typing import Any

from sweeps.cluster.bundle import bundle
from sweeps.cluster.client import RemoteSweep
from sweeps.cluster.jobs_api import Cluster
from sweeps.environment import default_address
from sweeps.spec.loading import SpecSource, load_spec
from sweeps.store import folder as folders
from sweeps.store.submissions import Submission
from trainables.errors import InputError


def submit(
    spec: SpecSource,
    *,
    address: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = True,
) -> str:
    """Hand a sweep to a Ray cluster, and return its id once the cluster has checked it."""
    given = load_spec(spec, overrides)
    if not (address := address or default_address()):
        raise InputError(
            "--address: is required, such as http://127.0.0.1:8265, or RAY_API_SERVER_ADDRESS."
        )
    cluster, sweep_id = Cluster(address), folders.new_id(given.name)
    cluster.ping()  # a wrong address or token is reported before the data is read

    request, files = bundle(given.model_copy(update={"id": sweep_id}), quiet)
    remote = RemoteSweep(Submission(sweep_id, cluster.address, given.storage), cluster)
    remote.start(request | {"action": "run"}, files)
    return sweep_id
