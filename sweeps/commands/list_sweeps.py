"""``semisweep list`` shows the state of every known sweep."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from sweeps.store import folder as folders
from sweeps.store.state import SweepState, bare_state, local_state
from sweeps.store.submissions import Submission, remembered
from trainables.errors import InputError

_LIST_SECONDS = 3


def list_sweeps(*, address: str | None = None) -> list[SweepState]:
    """List a cluster's sweeps, or else those run or submitted from this machine, oldest first."""
    submitted = {} if address else remembered()
    local = {} if address else folders.known()
    states = [local_state(name, folder) for name, folder in local.items() if name not in submitted]
    addresses = {address} if address else {each.address for each in submitted.values()}
    with ThreadPoolExecutor() as pool:
        for found in pool.map(lambda a: _states_on(a, None if address else submitted), addresses):
            states += found
    return sorted(states, key=lambda state: state["created"])


def _states_on(address: str, submitted: Mapping[str, Submission] | None) -> list[SweepState]:
    from sweeps.cluster.client import RemoteSweep, sweeps_on
    from sweeps.cluster.jobs_api import Cluster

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
        return list(pool.map(lambda s: RemoteSweep(s, cluster).state(jobs.get(s.id, [])), wanted))
