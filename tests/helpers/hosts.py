"""The manual's ``ray start`` cluster, on hosts that share a network and no disk.

Each host is a shell in network, mount and process namespaces of its own, which takes root. The
bridge is on the storage's host, so the caller's own network is never changed.
"""

import os
import re
import secrets
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.helpers.stack import PATH, ROOT, answers, program
from tests.helpers.sweeps import wait_until

ADDRESSES = {"storage": "10.77.0.1", "head": "10.77.0.2", "a": "10.77.0.3", "b": "10.77.0.4"}
WORKERS = ("a", "b")
_ISOLATED = ["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]


def can_make_hosts():
    has_programs = all(map(program, ("weed", "ip", "unshare")))
    return has_programs and not subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode


def recipe():
    """Return the manual's commands for every machine, for the head, and for a worker."""
    section = (ROOT / "docs/operating.md").read_text().split("## Plain machines")[1]
    return re.findall(r"^```sh\n(.*?)^```", section, re.M | re.S)[:3]


class Host:
    def __init__(self, name, folder, variables):
        self._log, self._busy = folder / f"{name}.log", threading.Lock()
        kept = {k: v for k, v in os.environ.items() if not k.startswith("SEMISWEEP")}
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                [*_ISOLATED, "bash"],
                env=kept | variables | {"PATH": PATH},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        # Its disk replaces /tmp and the home. The checkout stays in view, as an install would.
        (disk := folder / name).mkdir()
        self.run(f"""
            cd {disk} && mkdir -p home checkout && echo '{{}}' > home/ray_bootstrap_config.yaml
            mount --bind {ROOT} checkout && mount --rbind . /tmp && mount -t tmpfs shm /dev/shm
            mkdir -p {ROOT} && mount --bind /tmp/checkout {ROOT}
            export HOME=/tmp/home && cd && hostname {name} && ip link set lo up
            echo '127.0.0.1 localhost\n{ADDRESSES[name]} {name}' > /tmp/hosts
            mount --bind /tmp/hosts /etc/hosts
        """)
        [self.shell] = psutil.Process(self._process.pid).children()
        self.home = Path(f"/proc/{self.shell.pid}/root/tmp/home")

    def run(self, script):
        with self._busy:
            line = f"{{ {script.strip()}\n}} >&2 </dev/null; echo $?"
            print(line, file=self._process.stdin, flush=True)
            assert self._process.stdout.readline() == "0\n", f"{script}\n{self.log()}"

    def log(self):
        return self._log.read_text(errors="replace")[-3000:]

    def processes(self, word):
        found = []
        for child in self.shell.children(recursive=True):
            with suppress(psutil.Error):
                found += [child] * (word in " ".join(child.cmdline()))
        return found

    def close(self):
        self.shell.kill()  # which ends every process in its namespace
        self._process.communicate()

    def tunnel(self, port):
        """Forward a port of the caller's loopback to the host's, as ``ssh -L`` would."""
        listener = socket.create_server(("127.0.0.1", 0))
        network = Path(f"/proc/{self.shell.pid}/ns/net").open()  # noqa: SIM115

        def serve():
            with network:
                os.setns(network, os.CLONE_NEWNET)  # for this thread, and those that it starts
            while True:
                _in_background(_forward, listener.accept()[0], port)

        _in_background(serve)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


def _in_background(action, *arguments):
    threading.Thread(target=action, args=arguments, daemon=True).start()


def _forward(near, port):
    with near, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
        _in_background(_pump, near, far)
        _pump(far, near)


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Hosts:
    """A head, two workers of one core each, and an S3 store."""

    def __init__(self, folder, variables=None, head_disk=None):
        self._folder, self._head_disk, self.token = folder, head_disk, secrets.token_hex(16)
        self._variables = (variables or {}) | {
            "TOKEN": self.token,
            "HEAD": ADDRESSES["head"],
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://{ADDRESSES['storage']}:8333",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_MODEL_CATALOG_URI": "",
            # A node that is cut off is given up in about 10 s, and not in a minute.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "2000",
            "RAY_health_check_failure_threshold": "4",
        }

    def __enter__(self):
        with ExitStack() as stack:
            self._hosts = {}
            for name, address in ADDRESSES.items():
                own = {"ADDRESS": address}
                own |= {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'} if name in WORKERS else {}
                self._hosts[name] = Host(name, self._folder, self._variables | own)
                stack.callback(self[name].close)
            self._connect()
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def __getitem__(self, name):
        return self._hosts[name]

    def folder_of(self, sweep):
        return self["head"].home / ".semisweep/sweeps" / sweep

    def cut_off(self, name, is_cut=True):
        self["storage"].run(f"ip link set to-{name} {'nomaster' if is_cut else 'master bridge0'}")

    def cut_head_from_storage(self, is_cut=True):
        """The store's answers are dropped, so requests hang and are not refused."""
        verb = "add" if is_cut else "del"
        self["storage"].run(f"ip route {verb} blackhole {ADDRESSES['head']}")

    def start_mlflow(self):
        self["head"].run(re.search(r"^mlflow server.*?&$", recipe()[1], re.M | re.S)[0])

    def _connect(self):
        hub = self["storage"]
        hub.run("ip link add bridge0 up type bridge && ip address add $ADDRESS/24 dev bridge0")
        # A bridge otherwise takes a port's hardware address, and loses it when that is cut off.
        hub.run("ip link set bridge0 address 02:00:00:00:00:01")
        for name in ("head", *WORKERS):
            ends = (
                f"eth0 netns {self[name].shell.pid} type veth peer to-{name} netns {hub.shell.pid}"
            )
            subprocess.run([program("ip"), "link", "add", *ends.split()], check=True)
            hub.run(f"ip link set to-{name} master bridge0 up")
            self[name].run("ip address add $ADDRESS/24 dev eth0 && ip link set eth0 up")

    def _start(self):
        storage, head = self["storage"], self["head"]
        storage.run(
            "weed server -dir=. -ip=127.0.0.1 -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 "
            "-s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0 &"
        )
        store = storage.tunnel(8333)
        if self._head_disk:
            head.run(f"mkdir .semisweep && mount -t tmpfs -o size={self._head_disk} t .semisweep")
        everywhere, on_head, on_worker = recipe()
        head.run(everywhere + on_head)
        for name in WORKERS:
            self[name].run(everywhere + on_worker)
        wait_until(lambda: answers(f"{store}/healthz"))
        storage.run(
            """python -c 'import boto3; boto3.client("s3").create_bucket(Bucket="bucket")'"""
        )
        self.address, self.mlflow = head.tunnel(8265), head.tunnel(5000)
        wait_until(lambda: answers(f"{self.mlflow}/health"))
        wait_until(lambda: all(self[name].processes("RuntimeEnvAgent") for name in WORKERS))
