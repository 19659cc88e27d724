"""Stands in for a worker's ``ray start --block``, and takes the same arguments.

That command refuses to run where Ray is told to look up no address, as it is in the tests. This
starts the same node from the addresses that it is given, and ends when that command would.
"""

import argparse
import os
import signal
import time

from ray._private.node import Node
from ray._private.parameter import RayParams

_GRACEFUL = (0, signal.SIGTERM, -signal.SIGTERM, 128 + signal.SIGTERM)

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--block", action="store_true", required=True)
    parser.add_argument("--address", dest="gcs_address", required=True)
    parser.add_argument("--node-ip-address", required=True)
    parser.add_argument("--temp-dir", required=True)
    options = vars(parser.parse_args())
    del options["block"]
    node = Node(RayParams(**options, num_cpus=1), head=False)
    while all(process.returncode in _GRACEFUL for _, process in node.dead_processes()):
        time.sleep(1)
    node.kill_all_processes(check_alive=False, allow_graceful=False)
    os._exit(1)
