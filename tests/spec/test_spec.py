import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sweeps import InputError
from sweeps.spec.loading import load_spec, parse_overrides, presets, to_yaml
from sweeps.spec.preparing import prepare

LEAST = "method: bl-just\ndata: {source: digits, labeled: 50}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments):
        (tmp_path / "my.yaml").write_bytes(text.encode())
        return load_spec(tmp_path / "my.yaml", parse_overrides(list(assignments)))

    return load


def test_params_override_the_default_space_key_by_key(load):
    text = LEAST + "params: {alpha: 1e-4, n1: {low: 1, high: 3}, optimizer: [adamw, sgd]}"
    space = prepare(
        load(text, "params.model.hidden=[[8], [8, 8]]", "params.rho.low=1e-3", "params.rho.high=1")
    ).spaces["bl-just"]
    assert space.fixed["alpha"] == 0.0001
    assert {
        name: space.searched[name].plain() for name in ("n1", "optimizer", "model.hidden", "rho")
    } == {
        "n1": {"low": 1, "high": 3},
        "optimizer": ["adamw", "sgd"],
        "model.hidden": [[8], [8, 8]],
        "rho": {"low": 0.001, "high": 1.0},
    }
    assert isinstance(space.searched["rho"].high, float)
    assert "gamma_max" in space.searched


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LEAST,
        LEAST.replace("\n", "\r\n"),
        LEAST.replace("bl-just", "BL-JUST"),
        f"---\n{LEAST}search:\nparams:\n",
    ],
)
def test_specs_as_people_save_them(load, text):
    assert load(text) == load(LEAST)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "serach: {}", "my.yaml: unknown key 'serach'. Did you mean 'search'"),
        (LEAST + "search: {trails: 3}", "search: unknown key 'trails'. Did you mean 'trials'"),
        (
            LEAST + "search: {trials: 0}",
            "search.trials: should be greater than or equal to 1; found 0",
        ),
        (LEAST + "search: {sampler: tpr}", "search.sampler: .* Did you mean 'tpe'"),
        (LEAST + "params: {gama_max: 1}", "no parameter 'gama_max'. Did you mean 'gamma_max'"),
        (LEAST + "params: {dropout: 0.1}", "Did you mean 'model.dropout'"),
        (LEAST + "params: {alpha: -1}", "params.alpha: should be greater than 0; found -1"),
        (LEAST + "params: {alpha: .nan}", "params.alpha: should be a finite number"),
        (LEAST + "params: {n1: true}", "params.n1: should be a number"),
        (LEAST + "params: {n1: {low: 0.5, high: 3}}", "params.n1: should be a valid integer"),
        (LEAST + "params: {n1: {low: 9, high: 3}}", "params.n1: low should not be above high"),
        (LEAST + "params: {n1: {low: 0, high: 3, log: true}}", "a log range needs low above 0"),
        (LEAST + "params: {n1: {low: 0}}", "params.n1.high: is required"),
        (LEAST + "params: {optimizer: []}", "at least one option"),
        (LEAST + "model: {name: mpl}", "model.name: .* Did you mean 'mlp'"),
        (LEAST + "resources: {gpus_per_worker: 2}", "at most one GPU; found 2"),
        (LEAST + "format_version: 99", "from a newer release"),
        (LEAST + "method: just", "line 3 is not valid YAML: found duplicate key"),
        (LEAST + "search:\n\ttrials: 3", "line 4 .* Indent with spaces"),
        (LEAST + "name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (LEAST + "name: " + "[" * 2000, "not valid YAML"),
        (LEAST + "params: &loop {a: *loop}", "levels of nesting"),
        ("method: bljust\ndata: {source: digits}", "method: .* Did you mean 'bl-just'"),
        ("method: just", "data: is required"),
        ("just some words", "should hold keys"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_specs_name_the_key_and_what_is_allowed(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_credential_is_refused_and_not_repeated(load):
    with pytest.raises(InputError, match="holds a credential") as caught:
        load(LEAST, "data.source=s3://key:hunter2@bucket/rows.csv")
    assert "hunter2" not in str(caught.value)


def test_paths_follow_their_file_and_overrides_the_working_folder(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    data = load("method: just\ndata: {source: a.csv, validation: 10%}", "data.test=b #2.csv").data
    assert (data.source, data.test) == (
        str(tmp_path / "a.csv"),
        str(tmp_path / "elsewhere/b #2.csv"),
    )
    assert data.validation == 0.1


def test_a_method_that_needs_unlabelled_rows_says_so(load):
    with pytest.raises(InputError, match="needs unlabelled rows"):
        prepare(load("method: meta-semi\ndata: {source: digits}"))


@pytest.mark.parametrize("preset", [name for name in presets() if name.startswith("digits")])
def test_a_filled_in_spec_reads_back_the_same(load, preset):
    filled = prepare(load_spec(preset, {"search.time_limit": "1h 30 min"})).spec
    assert filled.search.time_limit == 5400
    assert prepare(load(to_yaml(filled.plain()))).spec == filled


@given(
    st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from(["no", "on", "1e3", "010"])
)
def test_written_values_survive_an_older_yaml_reader(value):
    assert yaml.safe_load(to_yaml({"key": value})) == {"key": value}


def test_the_manuals_spec_is_valid(load):
    page = (Path(__file__).parents[2] / "docs/spec.md").read_text(encoding="utf-8")
    spec = load(page.split("```yaml\n")[1].split("```")[0])
    assert (spec.search.time_limit, spec.params["gamma_max"]["low"]) == (1800, 0.01)


def test_a_spec_error_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sweeps", "run", "digits-bl-just"]
    result = subprocess.run([*command, "--set", "sead=1"], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 2
    assert "pydantic" in imported
    assert not imported & {"torch", "ray", "mlflow", "optuna", "pandas"}
