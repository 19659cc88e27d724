"""The docs' examples that need no cluster, as written, on a small table in place of the letters."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas
import pytest

import sweeps
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers import samples
from tests.helpers.sweeps import QUICK, semisweep, sweep_here

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORT = [
    *("--set", "search={trials: 2, confirm: false, simple_models: [linear]}"),
    *("--set", "params.epochs=2"),
]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture(autouse=True)
def letters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).normal(size=(2400, 2))
    lines = [f"{'AB'[int(x > y)]},{x:.3f},{y:.3f}" for x, y in rows]
    Path("letters.csv").write_text("\n".join(["Letter,width,height", *lines]))


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_commands(script):
    for line in script.splitlines():
        command, _, saved = line.partition("#")[0].partition(" > ")
        _, name, *arguments = shlex.split(command)
        if name != "ui":  # it never ends, and has tests of its own
            result = semisweep(name, *SHORT * (name == "run"), *arguments, ray=name != "run")
            assert result.returncode == 0, f"{line}\n{result.stderr}"
        if saved:
            Path(saved.strip()).write_text(result.stdout)


@pytest.mark.slow
def test_from_photos_to_predictions(real_encoder):
    real_encoder("image")
    samples.picture_folder(Path("photos"))
    samples.picture_folder(Path("photos/unlabeled"), seed=1)
    samples.picture_folder(Path("new-photos"), seed=2)
    run_commands(examples("README.md", "sh")[2])
    found = pandas.read_csv("predictions.csv")
    assert len(found) == 60 and (found.prediction == found.label).mean() > 0.9


def test_from_the_readme_to_exports_and_more_labels():
    run_commands(examples("README.md", "sh")[1] + examples("docs/exports.md", "sh")[0])
    assert len(Path("predictions.csv").read_text().splitlines()) == 2401
    assert "probability_A" in run_python("\n".join(examples("docs/exports.md", "python")))

    asking, giving_back = examples("docs/more-labels.md", "sh")
    run_commands(asking)
    found = pandas.read_csv("next.csv")
    found["Letter"] = np.where(found.width > found.height, "B", "A")
    found.to_csv("next.csv", index=False)
    run_commands(giving_back)
    before, after = map(sweeps.status, ("letters", "more"))
    assert after["export"]["labels"] == before["export"]["labels"] + 40
    assert after["change"]["examples"] == before["labels"]["test"]
    assert after["change"]["other_score"] == before["export"]["test"]
    assert "test examples that they share" in Path("compared.html").read_text()


@pytest.mark.slow
def test_python_in_a_real_kernel(home):
    first, second = examples("docs/python.md", "python")
    empty_the_cache = f"import shutil; shutil.rmtree({str(home / 'cache')!r})"
    cells = [nbformat.v4.new_code_cell(code) for code in (first, empty_the_cache, second)]
    nbclient.execute(nbformat.v4.new_notebook(cells=cells), timeout=400, kernel_name="python3")
    outputs = [output for cell in cells for output in cell.outputs]
    progress, summary = (output.data["text/html"] for output in outputs if "data" in output)
    assert '<progress value="1.00">' in progress and "<th>validation</th>" in progress
    assert "unlabelled data" in summary and "<td>supervised</td>" in summary
    noise = [output.text for output in outputs if output.get("name") == "stderr"]
    assert not [text for text in noise if "TqdmWarning" not in text or "INFO" in text]
    assert "probability_9" in cells[2].outputs[-1].text
    assert sum(sweeps.status("sweep")["trials"].values()) == 12


def test_the_spec_and_its_baselines():
    Path("spec.yaml").write_text(*examples("docs/spec.md", "yaml"))
    assert prepare(load_spec("spec.yaml")).dataset.sizes()["labeled"] == 520
    [baselines] = examples("docs/search.md", "yaml")
    Path("spec.yaml").write_text(f"method: bl-just\ndata: {QUICK['data']}\n{baselines}")
    assert list(prepare(load_spec("spec.yaml")).spaces) == ["bl-just", "supervised", "fixmatch"]


def test_an_own_model_under_an_own_method(tmp_path):
    code = examples("docs/models.md", "python") + examples("docs/methods.md", "python")
    Path("my_module.py").write_text("\n".join(code))
    [model] = examples("docs/models.md", "yaml")
    Path("spec.yaml").write_text(f"method: my_module:Entropy\ndata: {QUICK['data']}\n{model}")
    assert sweep_here(tmp_path / "out", "spec.yaml", {"search": QUICK["search"]}).best.test < 0.3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
