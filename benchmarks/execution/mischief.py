"""The faults that `benchmarks.execution.faults` injects into a cluster of test hosts."""

import threading
import time
from contextlib import suppress

import psutil

from tests.helpers.hosts import WORKERS


class Mischief:
    """Outages end by themselves, so the next fault may come during one."""

    def __init__(self, hosts, rng):
        self._hosts, self._rng, self._outages = hosts, rng, {}
        self._faults = {
            "driver killed": lambda: self._kill(["head"], "python -m sweeps.cluster.job"),
            "worker killed": lambda: self._kill(WORKERS, "ray::PackTrainable", "ray::_Worker"),
            "node killed": lambda: self._kill(WORKERS, "--raylet_socket_name"),
            "worker cut off": self._cut_worker,
            "storage cut off": self._cut_storage,
            "MLflow down": self._stop_mlflow,
            "disk full": self._fill_disk,
        }
        self.kinds = list(self._faults)

    def strike(self, kind):
        """Inject one fault, and return whether there was anything to strike."""
        if kind in self._outages and self._outages[kind].is_alive():
            return False
        return self._faults[kind]()

    def wait(self):
        for outage in self._outages.values():
            outage.join()

    def _kill(self, names, *words):
        found = [p for name in names for word in words for p in self._hosts[name].processes(word)]
        with suppress(IndexError, psutil.NoSuchProcess):
            self._rng.choice(found).kill()
            return True
        return False

    def _mend_later(self, kind, longest, mend):
        self._outages[kind] = threading.Timer(self._rng.uniform(1, longest), mend)
        self._outages[kind].start()
        return True

    def _cut_worker(self):
        name = self._rng.choice(WORKERS)
        self._hosts.cut_off(name)
        return self._mend_later("worker cut off", 25, lambda: self._hosts.cut_off(name, False))

    def _cut_storage(self):
        cut = self._hosts.cut_head_from_storage
        cut()
        return self._mend_later("storage cut off", 12, lambda: cut(False))

    def _stop_mlflow(self):
        head = self._hosts["head"]
        servers = head.processes("bin/mlflow server") + head.processes("mlflow.server.")
        for process in servers:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return bool(servers) and self._mend_later("MLflow down", 4, self._hosts.start_mlflow)

    def _fill_disk(self):
        path = self._hosts["head"].home / ".semisweep/ballast"
        with path.open("wb", buffering=0) as ballast:
            deadline = time.monotonic() + self._rng.uniform(1, 4)
            while time.monotonic() < deadline:  # it takes whatever the sweep frees, too
                try:
                    ballast.write(bytes(1 << 20))
                except OSError:
                    time.sleep(0.01)
        path.unlink()
        return True
