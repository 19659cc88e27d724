"""The report and the MLflow UI, in headless Chromium."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

import sweeps
from sweeps.store.folder import Folder
from tests.helpers.stack import answers, free_ports, kill_family
from tests.helpers.sweeps import COMMAND, QUICK, mlflow_runs, sweep_here, table_of, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
NAME = "<b>it's</b> </script> (a) {{ 1 }} @ 5%"
MARKUP = '<a href="https://example.invalid">x</a>'
MARKDOWN = f"{MARKUP} *a* _b_ [c](d) `e` \\ :+1: @f &lt; www.example.invalid"
PATIENCE_MS = 120_000
QUIET = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def browser(chromium):
    yield chromium
    for context in chromium.contexts:  # an open page goes on drawing, and starves the next test
        context.close()


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    root = tmp_path_factory.mktemp("browsed")
    params = {
        "epochs": 6,
        "model.layers": [MARKUP, "nul\0"],
        "weight_decay": [1e30, 0.01, 0.02, 0.03],
    }
    spec = QUICK | {
        "name": NAME,
        "model": {"factory": "tests.helpers.user_code:lenient"},
        "params": params,
    }
    spec["params"] |= {"model.a@b": 1, "model.a#b": 2, "model.note": MARKDOWN}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMISWEEP_HOME", str(root / "home"))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        search = {"trials": 28, "sampler": "random", "confirm": {"top": 2, "seeds": 2}}
        first = sweep_here(root / "first", spec | {"search": search})
        second = sweep_here(root / "second", QUICK | {"method": "meta-semi"})
        yield sweeps.resume(first.folder, quiet=True), second, root / "home"


def opened(browser, path):
    page, problems = browser.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on(
        "console",
        lambda message: problems.append(message.text) if message.type == "error" else None,
    )
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on(
        "request",
        lambda request: problems.append(request.url) if request.url != path.as_uri() else None,
    )
    page.goto(path.as_uri())
    for plot in page.locator(".plot").all():
        expect(plot.locator(".trace").first).to_be_attached()
    assert problems == []
    return page


def test_the_report_draws_every_plot_and_keeps_text_as_text(browser, swept):
    summary = swept[0]
    page = opened(browser, summary.folder / "report.html")
    # Progress, 12 slices, parallel coordinates, 5 curves and the baselines.
    assert page.locator(".plot").count() == 20
    expect(page.get_by_text("calibration error")).to_be_visible()
    assert page.locator("h1").inner_text() == NAME
    assert page.locator(".verdict").inner_text() == summary.verdict
    assert MARKUP in page.locator(".xtick").all_text_contents()
    assert page.locator("a[*|href], b").count() == 0
    expect(page.get_by_text("Diverged in epoch 1").first).to_be_visible()


@pytest.mark.slow
def test_reports_of_meta_semi_of_several_sweeps_and_of_one_just_begun(browser, swept, tmp_path):
    first, second, _ = swept
    expect(
        opened(browser, sweeps.report(second.folder)).get_by_text("fraction of examples kept")
    ).to_be_visible()
    page = opened(browser, sweeps.report(first.folder, second.folder, out=tmp_path / "both.html"))
    assert (page.locator(".plot").count(), page.locator("h1").inner_text()) == (
        2,
        "2 sweeps compared",
    )

    begun = shutil.copytree(second.folder, tmp_path / "begun")
    lines = (begun / "journal.log").read_text().splitlines(keepends=True)
    (begun / "journal.log").write_text(
        "".join(lines[: next(i for i, x in enumerate(lines) if "cost" in x)])
    )
    running = second.model_copy(
        update={"status": "running", "best": None, "export": None, "verdict": None}
    )
    (begun / "summary.json").write_text(running.model_dump_json())
    with Folder(begun).locked():  # as its driver would
        page = opened(browser, sweeps.report(begun))
    for text in ("No verdict yet", "Trials in progress", "Triangles are running"):
        expect(page.get_by_text(text)).to_be_visible()


def test_mlflow_tags_the_standings_and_takes_any_name(swept):
    summary, _, home = swept
    client, parent, children = mlflow_runs(summary.folder, f"sqlite:///{home}/mlflow.db")

    def tagged(name):
        return {trial for trial, run in children.items() if run.data.tags.get(name) == "true"}

    assert (tagged("winner"), len(tagged("finalist"))) == ({summary.best.trial}, 4)
    assert len(tagged("pruned") - tagged("baseline")) == summary.trials["pruned"] > 0
    assert summary.baselines["supervised"].trial in tagged("baseline") & tagged("finalist")
    winner = children[summary.best.trial].data
    assert winner.metrics["test"] == parent.data.metrics["test"] == summary.best.test
    assert winner.metrics["summary_validation"] == summary.best.validation
    assert {n: run.data.metrics.get("search_score") for n, run in children.items()} == {
        t["trial"]: t["value"] if (t["role"], t["state"]) == ("search", "complete") else None
        for t in table_of(summary.folder)
    }
    assert sorted(value for key, value in winner.params.items() if key.startswith("model.a_b")) == [
        "1",
        "2",
    ]
    assert {"version.torch", "data_fingerprint"} <= parent.data.tags.keys()
    files = {item.path for item in client.list_artifacts(parent.info.run_id)}
    assert {"spec.yaml", "report.html", "trials.parquet", "metrics.parquet", "best"} <= files


@pytest.mark.slow
def test_the_mlflow_ui_opens_on_one_sweep_and_leads_to_its_winner(browser, swept, monkeypatch):
    summary, _, home = swept
    monkeypatch.setenv("SEMISWEEP_HOME", str(home))
    sweeps.export(summary.folder, method="bl-just", register="odd")  # a run that is no trial
    _, parent, children = mlflow_runs(summary.folder)
    [port] = free_ports(1)
    command = [*COMMAND, "ui", summary.id, "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        link = re.search(r"http\S+", server.stdout.readline())[0]
        wait_until(lambda: answers(link))
        page = browser.new_page(viewport={"width": 2400, "height": 1000})
        page.set_default_timeout(PATIENCE_MS)
        page.goto(link)
        first = page.locator('.ag-row[row-index="0"]')
        score = first.locator('[col-id="metrics.`summary_validation`"]')
        score.wait_for()
        expect(page.get_by_role("button", name=summary.id)).to_be_visible()  # the menu of views
        expect(page.locator("strong", has_text=re.compile(r"^\d+$"))).to_have_text(
            str(len(children) + 1)
        )
        best = {"bl-just": summary.best, **summary.baselines}.get(summary.export.name, summary.best)
        assert float(score.inner_text()) == best.validation
        for column, text in (
            ("params.`noise`", str(best.params["noise"])),
            ("tags.`semisweep.state`", "complete"),
        ):
            expect(first.locator(f'[col-id="{column}"]')).to_have_text(text)

        page.get_by_role("link", name=f"bl-just-{summary.best.trial} (winner)").click()
        config = page.get_by_role("link", name="config", exact=True).get_attribute("href")
        assert config.endswith(f"/runs/{parent.info.run_id}/artifacts/best/config.yaml")
        page.get_by_role("tab", name="Model metrics").click()
        page.locator(".js-plotly-plot .scatterlayer .trace").first.wait_for(state="attached")

        page.goto(link.partition("#")[0] + "#/models/odd/versions/1")
        described = page.locator("p", has_text="Parameters: ")
        assert f"model.note={MARKDOWN}" in described.inner_text()
        assert described.locator("*").count() == 0
    finally:
        kill_family(server)
