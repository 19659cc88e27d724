import dataclasses
import io

from rich.console import Console

from dashboards.live import PlainView, Snapshot, TerminalView

SNAPSHOT = Snapshot(
    total=8,
    metric="error",
    counts={"complete": 7, "pruned": 0, "failed": 1},
    fraction=0.5,
    seconds_left=200,
    confirmed=(0, 0),
    leaders=[(5, 0.125, {"alpha": 0.001234, "kind": "[bold]x[/]"})],
)


def test_a_terminal_gets_progress_time_left_and_leaders_as_text():
    screen = io.StringIO()
    with TerminalView(Console(file=screen, force_terminal=True, width=100)) as view:
        view.show(SNAPSHOT)
    for expected in ("50%", "about 3 min left", "12.5%", "0.00123", "[bold]x[/]"):
        assert expected in screen.getvalue()


def test_a_pipe_gets_one_plain_line_for_each_change(capsys):
    view = PlainView()
    for _ in range(2):
        view.show(dataclasses.replace(SNAPSHOT, fraction=1.0, seconds_left=None))
    assert capsys.readouterr().out == (
        "100%  8/8 trials (7 complete, 1 failed); best validation 12.5% (trial 5)\n"
    )
