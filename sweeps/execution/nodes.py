"""Finds Ray's live nodes, and what each of them can really do."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dashboards.live import View
from sweeps.execution.resources import Node
from trainables.errors import InputError

_CHECK_SECONDS = 120.0
_HAS_NO_CUDA = sys.platform == "darwin"
"""On a Mac there is nothing to ask PyTorch, and nothing to warn of."""
# Older releases of Ray otherwise hide the GPUs from a task that reserves none.
_SEES_EVERY_GPU = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}


def live_nodes() -> dict[str, Node]:
    return {
        node["NodeID"]: Node(
            int(node["Resources"].get("CPU", 0)),
            int(node["Resources"].get("GPU", 0)),
            node["NodeManagerHostname"],
        )
        for node in ray.nodes()
        if node["Alive"]
    }


def problems_on(node_ids: Iterable[str], check: Callable[[], None]) -> dict[str, str]:
    """Run ``check`` on each node, and return the messages of the OSErrors that it raises."""
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1, runtime_env=_SEES_EVERY_GPU)(_problem)
    calls = {
        node_id: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
        ).remote(check)
        for node_id in node_ids
    }
    problems = {}
    for node_id, call in calls.items():
        try:
            problem = ray.get(call, timeout=_CHECK_SECONDS)
        except RayError as error:
            last = str(error).strip().splitlines()[-1]
            problem = f"can't run semisweep: {last}" if node_id in live_nodes() else None
        if problem:
            problems[node_id] = problem
    return problems


def without_unusable_gpus(nodes: dict[str, Node], view: View) -> dict[str, Node]:
    """Ray also counts Apple's GPU, and one for which PyTorch's build or the driver is wrong."""
    with_gpus = [node_id for node_id, node in nodes.items() if node.gpus and node.cpus]
    problems = dict.fromkeys(with_gpus, "") if _HAS_NO_CUDA else problems_on(with_gpus, _check_gpu)
    for node_id, problem in problems.items():
        if len(problems) < len(with_gpus):  # Ray would send it packs that are meant for a GPU
            raise InputError(
                f"The node {nodes[node_id].name} {problem}. Mend it, start it with --num-gpus 0, "
                "or set resources.gpus_per_worker to 0."
            )
        if problem:
            view.warn(f"The node {nodes[node_id].name} {problem}. Its cores are used instead.")
    return {n: replace(node, gpus=0) if n in problems else node for n, node in nodes.items()}


def _problem(check: Callable[[], None]) -> str | None:
    try:
        check()
    except OSError as error:
        return str(error)
    return None


def _check_gpu() -> None:
    import torch

    try:
        # A GPU that is too old for this build is "available", and fails at its first kernel.
        torch.ones(1, device="cuda").item()
    except (RuntimeError, AssertionError) as error:
        if "out of memory" in str(error) or "busy or unavailable" in str(error):
            return  # it works, and another sweep has it for now
        cause = str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        raise OSError(f"has a GPU that PyTorch {torch.__version__} can't use: {cause}") from None
