"""The ``semisweep`` command. Each command imports what it needs, so ``--help`` is quick."""

import gc
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import sweeps

if TYPE_CHECKING:
    from sweeps.summary import Summary

app = typer.Typer(
    help="Hyperparameter sweeps for semi-supervised training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

SpecArgument = Annotated[
    str, typer.Argument(help="A YAML file, or a preset such as digits-bl-just.")
]
SweepArgument = Annotated[str, typer.Argument(help="A sweep's id, name or folder.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override a key of the spec. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result alone, as JSON.")]


@app.command()
def run(
    spec: SpecArgument,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder for the sweep.")] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a sweep here, on an embedded Ray."""
    from sweeps.spec_files import load_spec

    overrides = _overrides(assignments)
    load_spec(spec, overrides)  # a typo is reported before the runner's imports
    _sweep(lambda: sweeps.run(spec, out=out, overrides=overrides, quiet=as_json), as_json)


@app.command()
def init(
    data: Annotated[str, typer.Argument(help="A table, a manifest, a folder or a URI.")],
    target: Annotated[str | None, typer.Option(help="The column of labels or transcripts.")] = None,
    assignments: SetOption = None,
) -> None:
    """Print a commented spec fitted to the data."""
    print(sweeps.init(data, target=target, overrides=_overrides(assignments)), end="")


@app.command()
def check(spec: SpecArgument, assignments: SetOption = None, as_json: JsonOption = False) -> None:
    """Validate a spec and its data; show the splits, the space and the estimated time."""
    from dashboards.text import describe_plan

    plan = sweeps.check(spec, overrides=_overrides(assignments))
    print(
        plan.model_dump_json(indent=2) if as_json else "\n".join(describe_plan(plan.model_dump()))
    )


@app.command()
def resume(
    sweep: SweepArgument,
    trials: Annotated[
        int | None, typer.Option(help="Extend it to this many trials in all.")
    ] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a stopped sweep, or extend one."""
    overrides = _overrides(assignments)
    _sweep(lambda: sweeps.resume(sweep, trials=trials, overrides=overrides, quiet=as_json), as_json)


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Serve the MLflow UI on the store that sweeps write to."""
    from dashboards.mlflow_ui import serve
    from sweeps.home import default_store, home, tracking_uri, without_credentials
    from sweeps.tracking import PRIVACY

    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        print(f"Sweeps are tracked by the server at {without_credentials(uri)}. Open that.")
        return
    if uri.endswith(str(default_store())) and not default_store().exists():
        raise sweeps.InputError(f"{home()} has no runs yet. Try `semisweep run digits-bl-just`.")
    try:
        serve(uri, home() / "artifacts", port, PRIVACY)
    except OSError as error:
        raise sweeps.InputError(f"--port {port}: {error.strerror}. Choose another.") from None


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from sweeps.spec_files import parse_overrides

    return parse_overrides(assignments or [])


def _sweep(start: Callable[[], "Summary"], as_json: bool) -> None:
    try:
        summary = start()
    except sweeps.SweepFailed as failure:
        summary = failure.summary
    if as_json:
        print(summary.model_dump_json(indent=2))
    if summary.status == "failed":
        print(f"error: {summary.error}", file=sys.stderr)
        raise typer.Exit(1)


def main() -> None:
    """Exits 0 when done, 1 if the sweep failed, 2 for bad input and 130 if interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    try:
        app(prog_name="semisweep")
    except (sweeps.InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, sweeps.InputError) else 1)
    finally:
        gc.freeze()  # or Python sweeps them all again on its way out
