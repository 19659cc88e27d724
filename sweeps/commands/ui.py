"""``semisweep ui`` finds a sweep's page in MLflow, and serves it unless a server already does."""

from dashboards.mlflow_ui import runs_page, serve
from sweeps.commands.status import status
from sweeps.environment import default_store, home, mlflow_server, tracking_uri
from sweeps.store import folder as folders
from sweeps.store.state import local_state
from sweeps.tracking.tracker import PRIVACY
from trainables.errors import InputError


def browse(sweep: str | None, port: int) -> None:
    latest = [local_state(*entry) for entry in list(folders.known().items())[-1:]]
    state = status(sweep) if sweep else latest[0] if latest else {}
    if server := mlflow_server():
        print(f"Sweeps are tracked by a server. Open {runs_page(server, state)}")
        return
    if state.get("address"):
        raise InputError(
            f"{sweep}: is tracked by its cluster's MLflow. `semisweep logs {sweep}` has the link."
        )
    if tracking_uri().endswith(str(default_store())) and not default_store().exists():
        raise InputError(f"{home()} has no runs yet. Try `semisweep run digits-bl-just`.")
    try:
        serve(tracking_uri(), home() / "artifacts", port, state, PRIVACY)
    except OSError as error:
        raise InputError(f"--port {port}: {error.strerror}. Choose another.") from None
