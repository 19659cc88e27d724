"""Decides how many workers a sweep may have, as nodes and other sweeps come and go."""

import json
import time
from collections.abc import Callable
from dataclasses import astuple, replace

from ray.experimental import internal_kv

from dashboards.live import View
from sweeps.execution.autoscaler import Demand, has_autoscaler, last_failure
from sweeps.execution.fair_share import Claim, divide
from sweeps.execution.nodes import live_nodes, problems_on, without_unusable_gpus
from sweeps.execution.resources import Allocation, Node, allocate, room_on
from sweeps.spec.preparing import Prepared
from trainables.errors import InputError
from trainables.worker_context import NodeProbe

_REFRESH_SECONDS = 1.0
_CLAIM_SECONDS = 30.0
"""A driver that has not renewed its claim for this long is taken to be dead."""
_NO_NODE_MINUTES, _NO_NEW_NODE_MINUTES = 10, 30
"""The second is the patience with an autoscaler, whose node may have an image to fetch first."""
_CLAIMS = b"semisweep-claims"


class Capacity:
    """Gives a sweep all the resources of a Ray instance that no other sweep uses."""

    def __init__(self, prepared: Prepared, view: View, goes_on: Callable[[], bool]) -> None:
        self.allocation = allocate(prepared, _nodes_to_plan_on(prepared, view))
        self.workers = self.allocation.workers
        """The sweep may use this many workers, as of the last `refresh`."""

    def check_nodes(self, probe: NodeProbe) -> None:
        """Raise `InputError` if a node that may get work can't do it."""

    def refresh(self, wanted: int | None = None, unstarted: int | None = None) -> None:
        """Update `workers`. Where they are known, ``wanted`` is how many workers the sweep can keep
        busy, and ``unstarted`` is how many of its trials are yet to start."""

    def close(self) -> None:
        pass


class ClusterCapacity(Capacity):
    """Gives a sweep its fair share of a cluster. Sweeps post claims in Ray's key-value store.

    If the cluster can grow and has no suitable node, this waits for one while ``goes_on`` is true.
    """

    def __init__(self, prepared: Prepared, view: View, goes_on: Callable[[], bool]) -> None:
        self._begin(str(prepared.spec.id), view)
        asked = prepared.spec.resources
        if self._can_grow and not self._wait_for_first_node(asked.gpus_per_worker, goes_on):
            nodes = [Node(1, 1)]  # the sweep was stopped, so its plan goes unused
        else:
            nodes = _nodes_to_plan_on(prepared, view)
        if self._can_grow and asked.workers != "auto":
            nodes *= asked.workers  # more such nodes may come
        self.allocation = allocate(prepared, nodes, shared=True)
        self._demand = Demand(self.allocation.cpus, self.allocation.gpus)

    def _begin(self, sweep_id: str, view: View) -> None:
        self._id, self._view, self._can_grow = sweep_id, view, has_autoscaler()
        self.workers, self._refreshed, self._waiting_for = 0, -_REFRESH_SECONDS, ""
        self._had_room = time.monotonic()

    def check_nodes(self, probe: NodeProbe) -> None:
        nodes = {
            n: node for n, node in live_nodes().items() if self.allocation.workers_that_fit([node])
        }
        for node_id, problem in problems_on(nodes, probe.check).items():
            raise InputError(f"The node {nodes[node_id].name} {problem}.")

    def refresh(self, wanted: int | None = None, unstarted: int | None = None) -> None:
        if time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._claim(wanted, unstarted)
            self._refreshed = time.monotonic()

    def close(self) -> None:
        self._demand.ask(0)
        internal_kv._internal_kv_del(self._id.encode(), namespace=_CLAIMS)

    def _wait_for_first_node(self, asked: float | str, goes_on: Callable[[], bool]) -> bool:
        """Return False if the sweep is stopped first. Under ``auto``, a GPU is asked for first."""
        for gpus in (1.0, 0.0) if isinstance(asked, str) else (asked,):
            demand = Demand(1, gpus)
            try:
                while not any(room_on(node, 1, gpus) for node in live_nodes().values()):
                    if demand.is_refused():
                        break
                    if not goes_on():
                        return False
                    demand.ask(1)
                    self._note_room(0)
                    time.sleep(0.5)
                else:
                    return True
            finally:
                demand.ask(0)
        raise InputError(
            f"resources: asks for workers with a core and {gpus:g} GPU. No node has that, and the "
            "autoscaler can start none that does."
        )

    def _claim(self, wanted: int | None, unstarted: int | None) -> None:
        allocation, nodes = self.allocation, list(live_nodes().values())
        most = min(allocation.workers_that_fit(nodes), allocation.max_workers)
        if self.workers and most > allocation.workers:
            self._view.say(f"The cluster has grown, and has room for {most} workers")
        self.allocation = replace(allocation, workers=max(most, 1))
        claims = self._exchange(Claim(min(most, wanted or most), allocation.cpus, allocation.gpus))
        cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
        self.workers = divide(claims, cpus, gpus, time.time())[self._id]
        if self._can_grow:
            more = allocation.worth_adding(self.workers, unstarted)
            self._demand.ask(min(more, wanted - self.workers) if wanted else more)
        self._note_room(
            most, "" if self.workers else f"its turn: the cluster has {len(claims)} sweeps"
        )

    def _note_room(self, room: int, waiting_for: str = "") -> None:
        """Say what the sweep waits for, and raise OSError if it has long had no room."""
        if room:
            self._had_room = time.monotonic()
        else:
            waiting_for = (
                "the autoscaler to add a node" if self._can_grow else "a node: none has room"
            )
            minutes = _NO_NEW_NODE_MINUTES if self._can_grow else _NO_NODE_MINUTES
            if time.monotonic() - self._had_room > 60 * minutes:
                cause = last_failure() if self._can_grow else ""
                raise OSError(
                    f"No node has had room for a worker for {minutes} min. {cause}".strip()
                )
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


class CoreCapacity(ClusterCapacity):
    """Gives a sweep its share of a cluster as single cores, before its data is known."""

    def __init__(self, sweep_id: str, most: int, view: View) -> None:
        self._begin(sweep_id, view)
        self.allocation, self._demand = (
            Allocation(1, 1, 0, most, 1, 0, is_chosen=True),
            Demand(1, 0),
        )


def _nodes_to_plan_on(prepared: Prepared, view: View) -> list[Node]:
    nodes = live_nodes()
    if prepared.spec.resources.gpus_per_worker == "auto":
        nodes = without_unusable_gpus(nodes, view)
    return list(nodes.values())
