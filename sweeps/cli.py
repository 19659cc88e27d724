"""Defines the ``semisweep`` command. Each subcommand imports lazily, so ``--help`` is quick."""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import sweeps
from dashboards.text import describe_list, describe_plan, describe_state
from sweeps.exits import exit_with_outcome

if TYPE_CHECKING:
    from sweeps.results.summary import Summary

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
SweepArgument = Annotated[
    str, typer.Argument(help="A sweep's id, name, folder or place in storage.")
]
AddressOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A Ray cluster's dashboard, such as http://127.0.0.1:8265."),
]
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
    from sweeps.spec.loading import load_spec

    overrides = _overrides(assignments)
    load_spec(spec, overrides)  # a typo is reported before the runner's imports
    _sweep(lambda: sweeps.run(spec, out=out, overrides=overrides, quiet=as_json), as_json)


@app.command()
def init(
    data: Annotated[str, typer.Argument(help="A table, a manifest, a folder or a URI.")],
    target: Annotated[str | None, typer.Option(help="The column of labels or transcripts.")] = None,
    unlabeled: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="More examples, without labels. Repeatable."),
    ] = None,
    assignments: SetOption = None,
) -> None:
    """Print a commented spec fitted to the data."""
    overrides = _overrides(assignments)
    print(sweeps.init(data, target=target, unlabeled=unlabeled or (), overrides=overrides), end="")


@app.command()
def check(spec: SpecArgument, assignments: SetOption = None, as_json: JsonOption = False) -> None:
    """Validate a spec and its data; show the splits, the space and the estimated time."""
    plan = sweeps.check(spec, overrides=_overrides(assignments))
    lines = [plan.model_dump_json(indent=2)] if as_json else describe_plan(plan.model_dump())
    print("\n".join(lines))


@app.command()
def resume(
    sweep: SweepArgument,
    trials: Annotated[
        int | None, typer.Option(help="Extend it to this many trials in all.")
    ] = None,
    address: AddressOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a stopped sweep, or extend one."""
    overrides = _overrides(assignments)
    _sweep(
        lambda: sweeps.resume(
            sweep, trials=trials, overrides=overrides, address=address, quiet=as_json
        ),
        as_json,
    )


@app.command()
def submit(
    spec: SpecArgument,
    address: AddressOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Hand a sweep to a Ray cluster, and print its id."""
    overrides = _overrides(assignments)
    _sweep(lambda: sweeps.submit(spec, address=address, overrides=overrides, quiet=False), as_json)


@app.command("list")
def list_sweeps(address: AddressOption = None, as_json: JsonOption = False) -> None:
    """List the sweeps run or submitted from here, or all on a cluster."""
    states = sweeps.list_sweeps(address=address)
    print(json.dumps(states, indent=2) if as_json else "\n".join(describe_list(states)))


@app.command()
def status(
    sweep: SweepArgument, address: AddressOption = None, as_json: JsonOption = False
) -> None:
    """Show how a sweep stands."""
    _print_state(sweeps.status(sweep, address=address), as_json)


@app.command()
def logs(
    sweep: SweepArgument,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Until it ends. Exits 1 if it fails.")
    ] = False,
    address: AddressOption = None,
) -> None:
    """Print a sweep's output."""
    for line in sweeps.logs(sweep, follow=follow, address=address):
        print(line, flush=True)
    if follow and sweeps.status(sweep, address=address)["status"] == "failed":
        raise typer.Exit(1)


@app.command()
def stop(sweep: SweepArgument, address: AddressOption = None, as_json: JsonOption = False) -> None:
    """Stop a sweep, which can then be resumed."""
    _print_state(sweeps.stop(sweep, address=address), as_json)


@app.command()
def delete(
    sweep: SweepArgument,
    address: AddressOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask, on a terminal.")] = False,
) -> None:
    """Delete a sweep's folder, its copy in storage and its MLflow runs."""
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete {sweep}, with its checkpoints and export?", abort=True)
    sweeps.delete(sweep, address=address)
    print(f"Deleted {sweep}")


@app.command()
def ui(
    sweep: Annotated[str | None, typer.Argument(help="Open on this one, not the latest.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Serve the MLflow UI on the store that sweeps write to."""
    from sweeps.commands.ui import browse

    browse(sweep, port)


@app.command()
def report(
    names: Annotated[list[str], typer.Argument(metavar="SWEEP...", help="Several are compared.")],
    out: Annotated[Path | None, typer.Option(help="An .html file.")] = None,
    address: AddressOption = None,
) -> None:
    """Write the HTML report, mid-sweep too, and print its path."""
    print(sweeps.report(*names, out=out, address=address))


@app.command()
def export(
    sweep: SweepArgument,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder.")] = None,
    trial: Annotated[int | None, typer.Option(help="This trial, not the best model.")] = None,
    method: Annotated[
        str | None, typer.Option(help="The winner of this method or simple model alone.")
    ] = None,
    register: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put it in MLflow's model registry.")
    ] = None,
    address: AddressOption = None,
) -> None:
    """Fetch a config with its trained model, from a cluster too."""
    path = sweeps.export(
        sweep, out=out, trial=trial, method=method, register=register, address=address, quiet=False
    )
    if path:
        print(f"Export: {path}")


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="An export, or its config.yaml.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder, or one to resume.")],
    assignments: SetOption = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Train on the validation rows too.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train one exported config, without Ray, to a new export."""
    trained = sweeps.train(
        config, out=out, overrides=_overrides(assignments), refit=refit, quiet=as_json
    )
    if as_json:
        print(trained.model_dump_json(indent=2))


@app.command()
def predict(
    export: Annotated[Path, typer.Argument(help="An export, or a sweep's folder.")],
    data: Annotated[
        str, typer.Argument(metavar="INPUT", help="A table, manifest, folder, file or URI.")
    ],
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")],
    assignments: SetOption = None,
) -> None:
    """Write a prediction for each row, image or clip, in input order."""
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    print(sweeps.predict(export, data, out=out, overrides=_overrides(assignments)))


@app.command()
def suggest(
    sweep: SweepArgument,
    out: Annotated[Path, typer.Option(help="A new .csv or .parquet file.")],
    count: Annotated[int, typer.Option(help="How many examples to list.")] = 50,
    address: AddressOption = None,
) -> None:
    """List the unlabelled examples that are most worth labelling, with the model's guesses."""
    print(sweeps.suggest(sweep, count=count, out=out, address=address, quiet=False))


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    if not assignments:
        return {}
    from sweeps.spec.loading import parse_overrides

    return parse_overrides(assignments)


def _print_state(state: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(state, indent=2) if as_json else "\n".join(describe_state(state)))


def _sweep(start: Callable[[], "Summary | str"], as_json: bool) -> None:
    """Call ``start``, and print the summary of a local sweep or the id of a submitted one."""
    try:
        outcome = start()
    except sweeps.SweepFailed as failure:
        if as_json:
            print(failure.summary.model_dump_json(indent=2))
        raise
    if not isinstance(outcome, str):
        if as_json:
            print(outcome.model_dump_json(indent=2))
    elif as_json:
        _print_state(sweeps.status(outcome), as_json)
    else:
        print(outcome)
        print(f"The cluster has it. Follow it with: semisweep logs -f {outcome}", file=sys.stderr)


def main() -> None:
    exit_with_outcome(lambda: app(prog_name="semisweep"))
