"""Runs a Ray cluster for `stack.RayCluster`, which steers it with lines of JSON."""

import json
import os
import sys

from ray.cluster_utils import Cluster


def main(port, agent_port):
    answers, sys.stdout = sys.stdout, sys.stderr
    head = {"num_cpus": 0, "dashboard_port": port, "dashboard_agent_listen_port": agent_port}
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
    main(*map(int, sys.argv[1:]))
