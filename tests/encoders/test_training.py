"""Both methods learn on frozen and fine-tuned encoders, and their exports take raw inputs."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from safetensors.torch import load_file

import sweeps
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers.elsewhere import predicted_elsewhere
from tests.helpers.encoders import FAMILIES, KIND_OF, data_for, sentences, write_csv
from tests.helpers.sweeps import QUICK, sweep_here
from trainables.encoders.loading import load_encoder
from trainables.encoders.sources import EncoderSource
from trainables.models import DEFAULT_ENCODERS

SHORT = {"bl-just": {"n1": 1, "n2": 4, "n3": 1}, "meta-semi": {"steps_per_epoch": 4}}


def spec_for(kind, folder, method="bl-just", **model):
    data = data_for(kind, folder / "data")
    data["test"] = data_for(kind, folder / "test", seed=1)["source"]
    return {"method": method, "data": data, "model": model}


def error_of(export, source, kind):
    found = sweeps.predict(export, source).to_pydict()
    pairs = zip(found["text" if kind == "audio" else "label"], found["prediction"], strict=True)
    return sum(label != prediction for label, prediction in pairs) / len(found["prediction"])


def weights_of(folder):
    """A pooler plays no part, and is random if the checkpoint has none."""
    weights = load_encoder(EncoderSource("", str(folder)), {}).state_dict()
    return {name: weight for name, weight in weights.items() if "pooler" not in name}


@pytest.mark.parametrize(
    ("family", "method"),
    [
        pytest.param("dinov2", "bl-just", marks=pytest.mark.slow),
        ("bert", "meta-semi"),
        pytest.param("whisper", "bl-just", marks=pytest.mark.slow),
    ],
)
def test_a_sweeps_export_takes_raw_inputs_on_another_machine(tiny, tmp_path, family, method):
    kind, encoder = KIND_OF[family], shutil.copytree(tiny(family), tmp_path / "encoder")
    (encoder / "secret.env").write_text("KEY=1")
    spec = spec_for(kind, tmp_path, method, encoder=str(encoder))
    search, test = QUICK["search"] | {"trials": 2}, Path(spec["data"]["test"])
    best = sweep_here(tmp_path / "out", spec | {"search": search, "params": {"epochs": 6}}).best
    shutil.rmtree(encoder)
    export = tmp_path / "out/best"
    assert error_of(export, test, kind) == pytest.approx(best.test_exported)
    assert best.test_exported < 0.4
    assert len([*export.rglob("model.safetensors")]) == 1 and not [*export.rglob("secret.env")]
    assert not any("encoder" in name for name in load_file(export / "weights.safetensors"))
    inputs = {
        "image": sorted(test.glob("*/*.png")),
        "audio": [test.parent / f"clips/{n}.wav" for n in range(45)],
        "text": [text for _, text in sentences(seed=1)],
    }
    expected = sweeps.predict(export, test)["prediction"].to_pylist()
    assert predicted_elsewhere(export / "model", inputs[kind], tmp_path) == expected


@pytest.mark.parametrize("method", SHORT)
@pytest.mark.parametrize("family", ["dinov2", "resnet", "bert", "whisper", "wav2vec2"])
def test_finetuning_changes_only_the_top_block_and_is_exported(tiny, tmp_path, family, method):
    kind = KIND_OF[family]
    spec = spec_for(kind, tmp_path, method, encoder=tiny(family), finetune=1, finetune_rate=0.5)
    spec["params"] = SHORT[method] | {"epochs": 2}
    trained = sweeps.train(spec, out=tmp_path / "out", quiet=True)
    before, after = weights_of(tiny(family)), weights_of(trained.folder / "model/data/encoder")
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    top = ("layer.1.", "layers.1.") if family != "resnet" else ("stages.1.",)
    assert changed and all(any(part in name for part in top) for name in changed)
    assert not any("running_" in name for name in changed)
    assert not any("encoder" in name for name in load_file(trained.folder / "weights.safetensors"))
    found = error_of(trained.folder, spec["data"]["test"], kind)
    assert found == pytest.approx(trained.test, abs=0.05)  # `predict` may run in bfloat16.


def test_the_encoder_learns_at_its_own_rate_which_is_searched(tiny, tmp_path):
    spec = spec_for("text", tmp_path, "supervised", encoder=tiny("bert"), finetune="all")
    assert "model.finetune_rate" in prepare(load_spec(spec)).spaces["supervised"].searched
    spec["params"], moved = {"epochs": 1, "n2": 1, "n3": 0, "warmup_steps": 0}, []
    for rate in (0.01, 0.1):
        out = tmp_path / str(rate)
        sweeps.train(spec, out=out, overrides={"model.finetune_rate": rate}, quiet=True)
        before, after = weights_of(tiny("bert")), weights_of(out / "model/data/encoder")
        lowest = next(name for name in before if "layer.0.output.dense.weight" in name)
        moved.append((after[lowest] - before[lowest]).abs().mean())
    assert moved[1] / moved[0] == pytest.approx(10, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("pool", "ratio"), [(1500, 0.75), (100, 1.2)])
def test_on_real_text_a_large_pool_helps_and_a_small_one_does_no_harm(
    real_encoder, real_data, tmp_path, monkeypatch, pool, ratio
):
    monkeypatch.setenv("SEMISWEEP_HOME", str(tmp_path.parent / "snips"))  # to encode only once
    data = {"source": real_data("snips/train.csv"), "labeled": 28, "validation": 70, "test": 700}
    spec = {"data": data, "model": {"encoder": real_encoder("text").name, "max_unlabeled": pool}}
    spec["search"] = QUICK["search"] | {"trials": 3}
    baseline, *errors = (
        sweep_here(tmp_path / method, spec | {"method": method}).best.test
        for method in ("supervised", *SHORT)
    )
    assert baseline < 0.2 and max(errors) < ratio * baseline


@pytest.mark.slow
def test_real_text_does_not_drown_a_number_beside_it(real_encoder, real_data, tmp_path):
    rows, rng = pandas.read_csv(real_data("snips/train.csv"))[::7], np.random.default_rng(0)
    is_large = rng.integers(2, size=len(rows))
    amounts = rng.normal(3 * is_large, 0.6)
    rows.assign(amount=amounts, label=rows.label + is_large.astype(str)).to_csv(
        tmp_path / "rows.csv", index=False
    )
    spec = {"method": "bl-just", "data": {"source": tmp_path / "rows.csv", "labeled": 140}}
    spec |= {"model": {"encoder": real_encoder("text").name}}
    assert sweep_here(tmp_path / "out", spec, {"search": QUICK["search"]}).best.test < 0.12


def test_a_real_encoder_is_finetuned_briefly(real_encoder, real_data, tmp_path):
    data = {"source": real_data("snips/test.csv"), "labeled": 70, "validation": 14, "test": 140}
    model = {"encoder": real_encoder("text").name, "finetune": 1, "max_unlabeled": 100}
    params = {"epochs": 2, "n1": 0, "n2": 15, "n3": 0, "warmup_steps": 0, "unlabeled_batch": 8}
    spec = {"method": "bl-just", "data": data, "model": model, "params": params}
    assert sweeps.train(spec, out=tmp_path / "out", quiet=True).test < 0.25


def test_text_is_learnt_beside_a_tables_other_columns(tiny, tmp_path):
    rows = [
        [f"{t}-{i % 2}", text, i % 2 * 3 + i % 5 / 5] for i, (t, text) in enumerate(sentences(600))
    ]
    source = write_csv(tmp_path / "rows.csv", ["label", "note", "amount"], rows)
    spec = {"method": "supervised", "data": {"source": source}, "model": {"encoder": tiny("bert")}}
    trained = sweeps.train(spec, out=tmp_path / "out", quiet=True)
    assert trained.test < 0.3  # Either column alone leaves at least a half.
    assert error_of(trained.folder, source, "text") < 0.3


@pytest.mark.parametrize("kind", FAMILIES)
def test_an_encoder_is_the_default_and_init_writes_it_without_downloading(tmp_path, kind):
    data = data_for(kind, tmp_path / "data")
    text = sweeps.init(data.pop("source"), overrides={f"data.{k}": v for k, v in data.items()})
    assert f"encoder: {DEFAULT_ENCODERS[kind]}" in text


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"finetune": 3}, "has 2 blocks; found 3"),
        ({"finetune": -1}, "a number of blocks, or all"),
        ({"name": "cnn"}, "Remove model.name"),
    ],
)
def test_settings_that_cannot_work_are_named(tiny, tmp_path, model, message):
    spec = spec_for("image", tmp_path, encoder=tiny("vit"), **model)
    with pytest.raises(sweeps.InputError, match=message):
        sweeps.check(spec)


def test_on_features_simple_models_compete_and_the_blend_takes_raw_inputs(tiny, tmp_path):
    spec = spec_for("text", tmp_path, encoder=tiny("bert"))
    spec["data"]["refit"] = True
    search = {"trials": 2, "confirm": {"top": 1, "seeds": 1, "folds": 2}}
    summary = sweep_here(tmp_path / "out", spec | {"search": search, "params": {"epochs": 1}})
    assert list(summary.simple_models) == ["linear", "kernel", "forest", "boosting"]
    for name in (None, "linear"):
        export = sweeps.export(summary.folder, method=name, out=tmp_path / str(name))
        stated = summary.simple_models.get(name, summary.export).test
        assert error_of(export, spec["data"]["test"], "text") == pytest.approx(stated)
