"""Decides how many workers a sweep may have, as nodes and other sweeps come and go."""

import json
import time
from collections.abc import Mapping
from dataclasses import astuple, replace
from importlib.metadata import version

import ray
from ray._private.state import state
from ray.exceptions import RayError
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dashboards.live import View
from sweeps.execution.fair_share import Claim, divide
from sweeps.execution.resources import Node, allocate
from sweeps.spec.preparing import Prepared
from trainables.errors import InputError
from trainables.worker_context import NodeProbe

_REFRESH_SECONDS = 1.0
_CLAIM_SECONDS = 30.0
"""A driver that has not renewed its claim for this long is taken to be dead."""
_NO_NODE_SECONDS = 600.0
_PROBE_SECONDS = 120.0
_MAX_NODES = 256
"""At most this many nodes are counted in each of the autoscaler's groups."""
_CLAIMS = b"semisweep-claims"


class Capacity:
    """Gives a sweep all the resources of a Ray instance that no other sweep uses."""

    def __init__(self, prepared: Prepared, view: View) -> None:
        [node] = _live_nodes().values()
        is_auto = prepared.spec.resources.gpus_per_worker == "auto"
        if node.gpus and is_auto and version("torch").endswith("+cpu"):
            view.warn("A GPU is here, but this build of PyTorch is for CPUs only.")
            node = replace(node, gpus=0)
        self.allocation = allocate(prepared, [node])
        self.workers = self.allocation.workers
        """The sweep may use this many workers, as of the last `refresh`."""

    def check_nodes(self, probe: NodeProbe) -> None:
        """Raise `InputError` if a node that may get work can't do it."""

    def refresh(self, wanted: int | None = None) -> None:
        """Update `workers`. ``wanted`` is how many workers the sweep can keep busy, if known."""

    def close(self) -> None:
        pass


class ClusterCapacity(Capacity):
    """Gives a sweep its fair share of a cluster. Sweeps post claims in Ray's key-value store."""

    def __init__(self, prepared: Prepared, view: View) -> None:
        self._id, self._view = str(prepared.spec.id), view
        nodes = max(list(_live_nodes().values()), _possible_nodes(), key=_size)
        self.allocation = allocate(prepared, nodes, shared=True)
        self.workers, self._refreshed, self._waiting_for = 0, -_REFRESH_SECONDS, ""
        self._had_room = time.monotonic()

    def check_nodes(self, probe: NodeProbe) -> None:
        checks = {
            node_id: ray.remote(num_cpus=0, max_retries=0)(_check)
            .options(scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False))
            .remote(probe)
            for node_id, node in _live_nodes().items()
            if self.allocation.workers_that_fit([node])
        }
        names = {node["NodeID"]: node["NodeManagerHostname"] for node in ray.nodes()}
        for node_id, check in checks.items():
            try:
                problem = ray.get(check, timeout=_PROBE_SECONDS)
            except RayError as error:
                last = str(error).strip().splitlines()[-1]
                problem = f"can't run semisweep: {last}" if node_id in _live_nodes() else None
            if problem:
                raise InputError(f"The node {names[node_id]} {problem}.")

    def refresh(self, wanted: int | None = None) -> None:
        if time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._claim(wanted)
            self._refreshed = time.monotonic()

    def close(self) -> None:
        internal_kv._internal_kv_del(self._id.encode(), namespace=_CLAIMS)

    def _claim(self, wanted: int | None) -> None:
        allocation, present = self.allocation, list(_live_nodes().values())
        nodes = max(present, _possible_nodes(), key=allocation.workers_that_fit)
        most = min(allocation.workers_that_fit(nodes), allocation.max_workers)
        self.allocation = replace(allocation, workers=max(most, 1))
        claims = self._exchange(Claim(min(most, wanted or most), allocation.cpus, allocation.gpus))
        gpus, cpus = _size(nodes)
        self.workers = divide(claims, cpus, gpus, time.time())[self._id]
        if most:
            self._had_room = time.monotonic()
        elif time.monotonic() - self._had_room > _NO_NODE_SECONDS:
            raise OSError(f"No node has had room for a worker for {_NO_NODE_SECONDS / 60:.0f} min")
        waiting_for = ""
        if not allocation.workers_that_fit(present):
            waiting_for = "the autoscaler to add a node" if most else "a node: none has room"
        elif not self.workers:
            waiting_for = f"its turn: the cluster has {len(claims)} sweeps"
        if waiting_for and waiting_for != self._waiting_for:
            self._view.say(f"Waiting for {waiting_for}")
        self._waiting_for = waiting_for

    def _exchange(self, own: Claim) -> dict[str, Claim]:
        entry = json.dumps([time.time(), *astuple(own)])
        internal_kv._internal_kv_put(self._id.encode(), entry.encode(), namespace=_CLAIMS)
        claims = {self._id: own}
        for key in internal_kv._internal_kv_list(b"", namespace=_CLAIMS):
            stored = internal_kv._internal_kv_get(key, namespace=_CLAIMS)
            renewed, *claim = json.loads(stored or "[0]")
            if time.time() - renewed < _CLAIM_SECONDS:
                claims[key.decode()] = Claim(*claim)
        return claims


def _check(probe: NodeProbe) -> str | None:
    try:
        probe.check()
    except OSError as error:
        return str(error)
    return None


def _node(resources: Mapping[str, float]) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def _size(nodes: list[Node]) -> tuple[int, int]:
    return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)


def _live_nodes() -> dict[str, Node]:
    return {node["NodeID"]: _node(node["Resources"]) for node in ray.nodes() if node["Alive"]}


def _possible_nodes() -> list[Node]:
    """Return the most nodes that the autoscaler may start, or none if there is no autoscaler."""
    config = state.get_cluster_config()
    return [
        _node(group.resources)
        for group in (config.node_group_configs if config else ())
        if not group.name.startswith("node_")  # Ray names a fixed cluster's nodes this way
        for _ in range(min(group.max_count, _MAX_NODES) if group.max_count >= 0 else _MAX_NODES)
    ]
