"""BL-JUST on transcripts that don't repeat, from its loss to its export and report."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import sweeps
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers import samples
from tests.helpers.elsewhere import predicted_elsewhere
from tests.helpers.sweeps import sweep_here
from tests.helpers.training import CPU, assert_close, job_of, pack_of, plain_copy, saved, train
from trainables.data.media import Item
from trainables.data.settings import DataSettings
from trainables.data.sources import read_sheet
from trainables.encoders.loading import load_encoder
from trainables.encoders.recognisers import Recogniser
from trainables.encoders.sources import EncoderSource
from trainables.methods import get_method
from trainables.methods.lower_losses import BestRq
from trainables.methods.self_labels import SelfTranscripts
from trainables.tasks.task import Task

TINY = {"name": "conformer", "width": 32, "blocks": 1, "heads": 2, "kernel": 5}
TINY |= {"subsampling": "convolution"}
GUESSING = {"unsupervised_loss": "self-labels", "teacher_decay": 0.9, "alpha": 0.01}
GUESSING |= {"labeled_batch": 6, "unlabeled_batch": 6, "epochs": 3, "n1": 1, "n2": 15, "n3": 1}
QUICK = {"params": {"epochs": 2, "n1": 0, "n2": 25, "alpha": 0.01, "warmup_steps": 0}}
QUICK |= {"search": {"trials": 1, "confirm": False}}


@pytest.fixture
def spec(tmp_path):
    data = {"source": samples.free_speech(tmp_path / "free.parquet")[0], "labeled": 24}
    data["test"] = samples.free_speech(tmp_path / "test.parquet", 12, seed=1)[0]
    return {"method": "bl-just", "data": data | {"validation": 12}}


def wer(references, hypotheses):
    return pytest.importorskip("jiwer").wer(references, hypotheses)


def wer_of(export, source):
    found = sweeps.predict(export, source).to_pydict()
    return wer(found["text"], found["prediction"])


def test_the_teachers_confident_guesses_are_the_targets(speech):
    task, params = speech["free"], GUESSING | {"precision": "float64", "confidence_threshold": 0}
    pack = pack_of(job_of("bl-just", params, model=TINY), task)
    for epoch in (1, 2):
        get_method("bl-just").train_epoch(pack, task, epoch)
    before = {key: tensor.clone() for key, tensor in pack.state.items()}
    first = SelfTranscripts().batch(next(pack.phase("test", 1, [1])), task).targets[0]
    decay = 16 / 26  # One step explored, and 15 were joint.
    expected = before["weights/backbone"].lerp(before["average/backbone"], decay)
    assert_close(pack.state["average/backbone"], expected)

    teacher, plain = plain_copy(pack).eval(), task.unlabeled(next(pack.phase("test", 1, [1])))
    teacher.load_state_dict(pack.state_dict(0, averaged=True))
    logits, lengths = teacher(plain.inputs, plain.lengths)
    outputs = logits.detach()[None], lengths
    texts = np.array(task.objective.decode(outputs)[0], object)
    assert first.tolist() == task.objective.targets(texts).tolist()

    confidence = task.objective.losses(outputs, first)[0].neg().exp()
    threshold = confidence.sort().values[2:4].mean().item()
    strict = pack_of(
        job_of("bl-just", params | {"confidence_threshold": threshold}, model=TINY), task
    )
    for key, tensor in strict.state.items():
        tensor.copy_(before[key])
    second = SelfTranscripts().batch(next(strict.phase("test", 1, [1])), task).targets[0]
    assert second.any(1).tolist() == (confidence > threshold).tolist()


def test_an_untrained_model_keeps_none_of_its_guesses(speech):
    task = speech["free"]
    pack = pack_of(job_of("bl-just", GUESSING | {"confidence_threshold": 0.3}, model=TINY), task)
    logits, _ = pack.predict(task.unlabeled(next(pack.phase("test", 1, [1]))))
    assert not logits.argmax(-1).any()  # Every frame starts as a blank.
    assert not SelfTranscripts().batch(next(pack.phase("test", 1, [1])), task).targets.any()


@pytest.mark.parametrize("added", ["", "+best-rq", "+cpc"])
def test_a_member_trains_as_it_would_alone_and_resumes(speech, tmp_path, added):
    params = GUESSING | {"precision": "float64", "unsupervised_loss": f"self-labels{added}"}
    params |= {"epochs": 2, "n2": 5, "confidence_threshold": 0.01, "micro_batch": 4}
    other = params | {"gamma_max": 0.5, "confidence_threshold": 0.2, "acoustic_weight": 1}
    _, curves = train(job_of("bl-just", params, other, model=TINY), speech["free"], tmp_path / "a")
    for until in (2, None):
        train(job_of("bl-just", params, model=TINY, until=until), speech["free"], tmp_path / "b")
    assert_close(saved(tmp_path / "a", 0), saved(tmp_path / "b", 0), 1e-6)
    assert curves[0][2]["kept"] > 0 and ("acoustic_loss" in curves[0][2]) == bool(added)


@pytest.mark.parametrize("model", [TINY, TINY | {"heads": 0, "stride": 2}])
def test_a_clips_outputs_ignore_its_padding(speech, model):
    task = speech["free"]
    pack = pack_of(job_of("supervised", {"precision": "float64"}, model=model), task)
    batch = task.loader.batch(task.dataset.labeled.rows[[0, -1]], torch.float64)
    network, short = plain_copy(pack).eval(), batch.lengths[0]
    together, lengths = network(batch.inputs, batch.lengths)
    assert_close(
        network(batch.inputs[:1, :short], batch.lengths[:1])[0], together[:1, : lengths[0]]
    )


def test_the_space_holds_supervised_training_and_the_baseline_trains_no_less(spec):
    prepared = prepare(load_spec(spec | {"model": {"name": "conformer"}}))
    ours, theirs = prepared.spaces.values()
    starts = [ours.parse(ours.nearest(each)) for each in ours.method.starts(prepared.dataset)]
    assert any(start.gamma_max == start.n1 == 0 for start in starts)
    assert min(theirs.extremes("n2")) >= max(ours.extremes("n1")) + max(ours.extremes("n2"))
    for name in ("augment", "alpha", "epochs", "labeled_batch"):
        assert ours.extremes(name) == theirs.extremes(name)
    assert ours.model == theirs.model and ours.model["subsampling"] == "convolution"


def test_the_ablations_methods_take_equal_steps(spec):
    changes = {f"data.{key}": value for key, value in spec["data"].items()}
    spaces = prepare(load_spec("speech-ablation", changes)).spaces
    assert set(spaces) == {"bl-just", "supervised", "pretrain-finetune", "just", "alternating"}
    ends = [dict.fromkeys(("n1", "n2", "n3"), end) for end in (0, 10**6)]
    steps = {s.method.steps(s.parse(s.nearest(end))) for s in spaces.values() for end in ends}
    assert len(steps) == 1


@pytest.mark.slow
def test_the_export_carries_its_decoder_and_the_report_shows_its_errors(spec, tmp_path):
    (tmp_path / "text.txt").write_text("abba\n")
    spec["data"]["lm_text"] = str(tmp_path / "text.txt")
    summary = sweep_here(tmp_path / "out", spec | QUICK | {"model": TINY})
    (tmp_path / "text.txt").unlink()
    export, metrics = tmp_path / "out/best", summary.export.metrics
    assert wer_of(export, spec["data"]["test"]) == pytest.approx(summary.export.test)
    assert "abba" in (export / "model/data/bigrams.json").read_text()
    assert metrics["wer"] == summary.export.test < 0.5
    kinds = ("substitutions", "deletions", "insertions")
    assert sum(metrics[kind] for kind in kinds) == pytest.approx(metrics["wer"])
    found = sweeps.predict(export, spec["data"]["test"]).to_pydict()
    shown = [(sample.reference, sample.hypothesis) for sample in summary.export.samples]
    assert sorted(shown) == sorted(zip(found["text"], found["prediction"], strict=True))
    page = sweeps.report(summary.folder).read_text()
    assert "Sample transcripts" in page and "<th>insertions</th>" in page
    (tmp_path / "one.wav").write_bytes(samples.encoded(samples.say("ab ca")))
    expected = sweeps.predict(export, tmp_path / "one.wav")["prediction"].to_pylist()
    assert predicted_elsewhere(export / "model", [tmp_path / "one.wav"], tmp_path) == expected


@pytest.mark.parametrize(("family", "finetune"), [("whisper", 0), ("wav2vec2", 0), ("whisper", 1)])
def test_an_encoders_frames_are_transcribed_and_exported(tiny, spec, tmp_path, family, finetune):
    model = {"encoder": tiny(family), "layer": 1, "width": 32, "finetune": finetune}
    out, spec["data"]["labeled"] = tmp_path / "out", 100
    trained = sweeps.train(
        spec | {"params": QUICK["params"] | {"n2": 70}, "model": model}, out=out, quiet=True
    )
    assert trained.test < (0.8 if family == "whisper" else 0.2)  # Its positions drown the sound.
    assert wer_of(out, spec["data"]["test"]) == pytest.approx(trained.test, abs=0.1)
    before, after = (
        load_encoder(EncoderSource("", str(folder)), {}).state_dict()
        for folder in (tiny(family), out / "model/data/encoder")
    )
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert bool(changed) == bool(finetune) and all("layers.0." in name for name in changed)
    assert not any("encoder" in name for name in load_file(out / "weights.safetensors"))


def test_the_layer_picks_its_blocks_frames(tiny):
    source, item = EncoderSource("", tiny("whisper")), Item(samples.encoded(samples.say("abc")))
    found = {}
    for layer in (1, 2, None):
        encoder = load_encoder(source, {"layer": layer})
        [found[layer]] = encoder.encode(prepared := encoder.prepare([item]))
    first, _ = encoder._block_outputs(prepared[0][None], None)
    assert found[1] == pytest.approx(torch.layer_norm(first[0], [32]).numpy(), abs=0.01)
    assert (found[2] == found[None]).all() and (found[1] != found[2]).any()
    with pytest.raises(sweeps.InputError, match=r"has 2 blocks, and model\.layer is 3"):
        load_encoder(source, {"layer": 3})


def test_whisper_alone_transcribes_in_the_datas_characters(real_encoder, real_data):
    source = real_data("LibriSpeech/test-clean")
    sheet = read_sheet(source, DataSettings(source=source))
    recognise = Recogniser(
        real_encoder("audio"), " 'abcdefghijklmnopqrstuvwxyz", torch.device("cpu")
    )
    [heard] = recognise([next(iter(sheet.media.items()))])
    assert wer(sheet.table["text"][0].as_py().lower(), heard.tobytes().decode()) < 0.2


def test_the_verdict_says_when_whisper_alone_is_better(real_encoder, real_data, tmp_path):
    data = {"source": real_data("LibriSpeech/test-clean"), "validation": 1, "test": 1}
    spec = {"method": "bl-just", "data": data | {"labeled": 1}, "search": QUICK["search"]}
    spec |= {"model": {"encoder": real_encoder("audio").name}, "params": {"epochs": 1, "n2": 1}}
    summary = sweep_here(tmp_path / "out", spec)
    assert summary.zero_shot.export_score == summary.export.test > 0.9
    assert summary.zero_shot.score < 0.9 and "With its own decoder" in summary.verdict


def test_best_rq_uses_its_codes_on_real_speech(load_data, real_data):
    task = Task(
        load_data(real_data("LibriSpeech/test-clean"), labeled=1, validation=1, test=1), CPU
    )
    batch = task.loader.batch(task.dataset.used_rows(), torch.float32)
    clips = (
        c[: n // 4 * 4].reshape(n // 4, -1)
        for c, n in zip(batch.inputs, batch.lengths, strict=True)
    )
    shares = torch.bincount(codes := BestRq()._codes(torch.cat(list(clips)), 64)) / len(codes)
    assert torch.special.entr(shares).sum().exp() > 24


def test_a_model_starts_from_weights_of_the_same_spec(spec, tmp_path):
    spec |= {"model": {"name": "conformer"}, "params": {"epochs": 1, "n2": 1, "n3": 0}}
    weights = sweeps.train(spec, out=tmp_path / "out", quiet=True).folder / "weights.safetensors"
    assert prepare(load_spec(spec, {"model.init": weights})).spec.model["init"] == str(weights)


@pytest.mark.parametrize("method", ["alternating", "pretrain-finetune", "just"])
def test_a_baselines_first_trials_use_the_pool_and_its_most_steps(spec, method):
    prepared = prepare(load_spec(spec | {"method": method, "model": TINY}))
    space = prepared.spaces[method]
    starts = [space.nearest(each) for each in space.method.starts(prepared.dataset)]
    assert all(space.method.reads_unlabeled(space.parse(start)) for start in starts)
    longest = "n3" if method == "pretrain-finetune" else "n2"
    assert {start[longest] for start in starts} == {max(space.extremes(longest))}


def test_a_winner_that_used_no_unlabelled_data_gets_it_no_credit(spec, tmp_path):
    summary = sweep_here(tmp_path / "out", spec | QUICK | {"model": TINY}, {"params.gamma_max": 0})
    assert summary.unlabeled_gain is None
    assert summary.verdict.startswith("The unlabelled data did not help. The best trial of bl-just")


@pytest.mark.slow
def test_a_sweep_goes_on_if_the_encoders_own_decoder_fails(tiny, spec, tmp_path):
    encoder = shutil.copytree(tiny("wav2vec2"), tmp_path / "encoder")
    (encoder / "vocab.json").write_text("damaged")
    spec |= QUICK | {"model": {"encoder": str(encoder), "width": 16}, "resources": {"workers": 1}}
    summary = sweeps.run(spec, out=tmp_path / "out", quiet=True)
    assert (summary.status, summary.zero_shot) == ("finished", None)
    assert "own transcripts can't be compared" in (summary.folder / "log.txt").read_text()
