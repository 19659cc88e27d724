"""Asks Ray's autoscaler for nodes.

Ray tells its clients nothing of the node types. So a sweep asks for room as placement groups that
wait, and reads the autoscaler's answer. Unlike ``request_resources``, these are the sweep's own,
and they end with its driver, so a killed sweep keeps no node running.
"""

import time
from collections.abc import Mapping
from typing import Any

import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental import internal_kv
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

_MOST_AT_ONCE = 32
_SILENCE_SECONDS = 90.0
_PAUSE_SECONDS = 5.0
"""Once room is found, this long passes before more is asked for, so that workers can take it."""


def has_autoscaler() -> bool:
    """Only version 2 of the autoscaler says what it can't supply. It numbers its instances."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    return is_autoscaler_v2(fetch_from_server=True) and any(
        node.instance_id for node in _status().cluster_resource_state.node_states
    )


class Demand:
    """Keeps the autoscaler told how many more workers of one size a sweep could use."""

    def __init__(self, cpus: int, gpus: float) -> None:
        self._bundle: Mapping[str, float] = {"CPU": cpus} | ({"GPU": gpus} if gpus else {})
        self._groups: list[PlacementGroup] = []
        self._paused_until, self._heard = 0.0, time.monotonic()

    def ask(self, workers: int) -> None:
        if any(ray.util.placement_group_table(g)["state"] == "CREATED" for g in self._groups):
            # That group holds room, and the others would queue for room ahead of real workers.
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        workers = 0 if time.monotonic() < self._paused_until else min(workers, _MOST_AT_ONCE)
        while len(self._groups) > max(workers, 0):
            remove_placement_group(self._groups.pop())
        while len(self._groups) < workers:
            self._groups.append(placement_group([dict(self._bundle)]))

    def is_refused(self) -> bool:
        """Return whether the autoscaler says that it has no such node, or has long tried none."""
        state = _status().autoscaling_state
        if (
            state.pending_instances
            or state.pending_instance_requests
            or state.failed_instance_requests
        ):
            self._heard = time.monotonic()
        refused = [each.details for each in state.infeasible_gang_resource_requests]
        return time.monotonic() - self._heard > _SILENCE_SECONDS or any(
            group.id.hex() in details for group in self._groups for details in refused
        )


def last_failure() -> str:
    """Return why the autoscaler last failed to start a node, or an empty string."""
    failures = _status().autoscaling_state.failed_instance_requests
    return max(failures, key=lambda failure: failure.failed_ts).reason if failures else ""


def _status() -> Any:
    client = internal_kv.internal_kv_get_gcs_client()
    return GetClusterStatusReply.FromString(client.get_cluster_status(timeout_s=60))
