"""Runs a Ray cluster for `stack.RayCluster`, which steers it with lines of JSON."""

import json
import os
import sys
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FakeMultiNodeProvider,
)
from ray.cluster_utils import Cluster

_STEPS = ("setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")


def autoscaled(node_types, gcs_port):
    """Return the head's arguments. Ray's ``AutoscalingCluster`` would stop every Ray here."""
    head = "ray.head.default"
    types = {head: {"resources": {}, "max_workers": 0}} | node_types
    config = {
        "cluster_name": "test",
        "max_workers": 8,
        "idle_timeout_minutes": 0.15,
        "provider": {
            # Its own type, fake_multinode, needs a file of defaults that Ray's wheel lacks.
            "type": "external",
            "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{gcs_port}",
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": head,
        "auth": {},
        "cluster_synced_files": [],
        "file_mounts": {},
        **{f"{step}_commands": [] for step in _STEPS},
        "available_node_types": {name: each | {"node_config": {}} for name, each in types.items()},
    }
    Path("autoscaling.json").write_text(json.dumps(config))
    os.environ.update(
        RAY_FAKE_CLUSTER="1",
        RAY_enable_autoscaler_v2="1",
        RAY_CLOUD_INSTANCE_ID=FAKE_HEAD_NODE_ID,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=FAKE_HEAD_NODE_ID,
        AUTOSCALER_UPDATE_INTERVAL_S="1",
    )
    return {"autoscaling_config": "autoscaling.json", "gcs_server_port": gcs_port}


def main(port, agent_port, gcs_port, node_types):
    answers, sys.stdout = sys.stdout, sys.stderr
    head = {"num_cpus": 0, "dashboard_port": port, "dashboard_agent_listen_port": agent_port}
    head |= autoscaled(node_types, gcs_port) if node_types else {}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    nodes = {}
    try:
        print(json.dumps(cluster.address), file=answers, flush=True)
        for line in sys.stdin:
            name, variables, resources = json.loads(line)
            if resources is None:
                cluster.remove_node(nodes.pop(name), allow_graceful=False)
            else:
                os.environ.update(variables)
                nodes[name] = cluster.add_node(dashboard_agent_listen_port=0, **resources)
            print("null", file=answers, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
