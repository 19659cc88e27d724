"""The Compose stack's real parts on loopback, started with that file's own commands."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import requests
import yaml

from sweeps.execution.embedded_ray import private_settings
from sweeps.tracking.tracker import PRIVACY
from tests.helpers.sweeps import wait_until

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
PATH = os.pathsep.join(
    [
        str(Path(sys.executable).parent),
        os.environ["PATH"],
        str(ROOT / ".tools/bin"),
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
)


def program(name):
    return shutil.which(name, path=PATH)


def missing_servers():
    return [name for name in ("postgres", "weed") if not program(name)]


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


def kill_family(process):
    """Kill a process that we started, and all that it started."""
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Servers:
    """PostgreSQL, an S3 store and MLflow with basic auth."""

    def __enter__(self):
        with ExitStack() as stack:
            # Not pytest's folder, which PostgreSQL's own user may not enter.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.folder.chmod(0o755)
            self._running = {}
            stack.callback(lambda: [self.kill(name) for name in list(self._running)])
            self._ports = free_ports(11)
            self._start_all()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def secret(self, name):
        return (self.folder / "secrets" / name).read_text().strip()

    def variables(self, service):
        """Return the variables that start.sh gives a service."""
        shown = self._command(
            service, [sys.executable, "-c", "import json, os; print(json.dumps({**os.environ}))"]
        )
        given = json.loads(subprocess.check_output(shown, env=self._environment(service)))
        return {
            k: v
            for k, v in given.items()
            if k.startswith(("AWS", "MLFLOW", "RAY_AUTH", "SEMISWEEP"))
        }

    def run(self, service, line):
        """Run a shell line, as ``docker compose exec`` would run it."""
        options = {"env": self._environment(service), "cwd": self.folder, "check": True}
        subprocess.run(self._renamed(line), shell=True, **options)

    def kill(self, name):
        process = self._running.pop(name)
        if name == "postgres":  # it has shared memory to give back
            process.send_signal(signal.SIGQUIT)
            process.wait()
        kill_family(process)

    def start_mlflow(self):
        self._start("mlflow", self._command("mlflow"), env=self._environment("mlflow"))

    def wait_for_mlflow(self):
        self._wait("mlflow", f"{self.mlflow}/health")

    def _start_all(self):
        postgres, s3, mlflow, *others = self._ports
        self.mlflow = f"http://127.0.0.1:{mlflow}"
        self._renames = {
            "/opt/semisweep": str(ROOT),
            "/data": str(self.folder / "s3"),
            "0.0.0.0": "127.0.0.1",
            "//s3:": "//127.0.0.1:",
            "//mlflow:": "//127.0.0.1:",
            "5432": f"{postgres}",
            "8333": f"{s3}",
            "5000": f"{mlflow}",
        }
        for name in ("secrets/cluster", "secrets/servers", "s3", "postgres"):
            (self.folder / name).mkdir(parents=True)
        subprocess.run(self._command("secrets", []), env=self._environment("secrets"), check=True)
        names = [
            f"-{part}.port{kind}"
            for part in ("master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        ports = [f"{n}={port}" for n, port in zip([*names, "-s3.port.grpc"], others, strict=False)]
        self._start("s3", self._command("s3") + ports, env=self._environment("s3"))
        self._start_postgres(postgres)
        self._wait("s3", f"http://127.0.0.1:{s3}/healthz")
        self.start_mlflow()

    def _start_postgres(self, port):
        data, user = self.folder / "postgres", "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(data, user)
        password = self.folder / "secrets/servers/postgres_password"
        options = ["--username=mlflow", f"--pwfile={password}", "--auth=scram-sha-256", "--no-sync"]
        quietly = {"user": user, "cwd": data, "check": True, "capture_output": True}
        subprocess.run([program("initdb"), data, "--encoding=UTF8", *options], **quietly)
        create = b"CREATE DATABASE mlflow"
        subprocess.run(
            [program("postgres"), "--single", "-D", data, "postgres"], input=create, **quietly
        )
        serve = [program("postgres"), "-D", data, "-p", str(port), "-h", "127.0.0.1", "-k", ""]
        self._start("postgres", serve, user=user)

    def _renamed(self, text):
        pattern = "|".join(map(re.escape, self._renames))
        return re.sub(pattern, lambda match: self._renames[match[0]], text)

    def _command(self, service, command=None):
        role = SERVICES[service]["entrypoint"][-1]
        command = map(self._renamed, SERVICES[service]["command"]) if command is None else command
        return ["sh", str(ROOT / "docker/start.sh"), role, *command]

    def _environment(self, service):
        own = {k: self._renamed(v) for k, v in SERVICES[service].get("environment", {}).items()}
        own |= {"PGHOST": "127.0.0.1", "SECRETS": str(self.folder / "secrets")}
        return own | PRIVACY | {"PATH": PATH, "HOME": str(self.folder)}

    def _start(self, name, command, **options):
        with (self.folder / f"{name}.log").open("a") as log:
            self._running[name] = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, **options
            )

    def _wait(self, name, url):
        wait_until(lambda: answers(url) or self._running[name].poll() is not None, 180)
        assert answers(url), (self.folder / f"{name}.log").read_text()[-3000:]


class RayCluster:
    """A head without cores, which serves the Jobs API. Each node has a home of its own."""

    def __init__(self, folder, variables=None, node_types=None):
        """With ``node_types``, Ray's own autoscaler starts such nodes, on this machine."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, ports = folder, free_ports(3)
        self.address, self._scratch = f"http://127.0.0.1:{ports[0]}", tempfile.TemporaryDirectory()
        given = {"RAY_AUTH_TOKEN": secrets.token_hex(16), "HOME": os.environ["HOME"]} | (
            variables or {}
        )
        private, _ = private_settings(Path(self._scratch.name), given)
        self.token = given["RAY_AUTH_TOKEN"]
        own = {
            "PATH": PATH,
            "SEMISWEEP_HOME": str(folder / "head"),
            "RAY_TMPDIR": self._scratch.name,
        }
        # A dead node is noticed in seconds, not half a minute.
        own |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "1000"}
        with (folder / "ray.log").open("a") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    str(ROOT / "tests/helpers/ray_nodes.py"),
                    json.dumps([*ports, node_types]),
                ],
                env=os.environ | given | private | own,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=folder,
            )
        self.gcs_address = self._answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        """Kill every node at once, as when the machines are lost."""
        kill_family(self.process)
        self.process.communicate()
        self._scratch.cleanup()

    def add_node(self, name, **resources):
        self._ask(name, {"SEMISWEEP_HOME": str(self.folder / name)}, resources)

    def remove_node(self, name):
        self._ask(name, {}, None)

    def processes(self, word):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [child] * (word in " ".join(child.cmdline()))
        return found

    def _ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        self._answer()

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, (self.folder / "ray.log").read_text()[-3000:]
        return json.loads(line)
