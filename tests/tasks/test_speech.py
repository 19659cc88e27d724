"""The Conformer, CTC, the metrics and the lower-level losses for audio."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import ctc_loss, one_hot, pad

from tests.helpers.training import assert_close, job_of, pack_of, train
from trainables.packs.batch import Batch
from trainables.tasks.transcription import Transcription

TINY = {"name": "conformer", "width": 16, "blocks": 1, "heads": 2, "kernel": 5}
EXACT = {"precision": "float64", "augment": 0, "mask_span": 4, "mask_start": 0.1}
CHARACTERS = (" ", "a", "b", "c")
sentences = st.lists(st.text("abc", min_size=1, max_size=3), min_size=1, max_size=4).map(" ".join)


def spelling(texts):
    """Make outputs that spell each text, with blanks, repeats and rubbish in the padding."""
    rows = [[n for c in text for n in (0, *[CHARACTERS.index(c) + 1] * 2)] for text in texts]
    padded = torch.tensor([row + [2] * (60 - len(row)) for row in rows])
    return one_hot(padded, 5).float()[None], torch.tensor([len(row) for row in rows])


@given(st.lists(st.tuples(sentences, sentences | st.just("")), min_size=1, max_size=5))
def test_wer_and_cer_agree_with_jiwer(pairs):
    jiwer = pytest.importorskip("jiwer")
    references, guesses = map(list, zip(*pairs, strict=True))
    objective, labels = Transcription(CHARACTERS, None), np.array(references, dtype=object)
    assert objective.decode(spelling(guesses)) == [guesses]
    for metric, expected in (("wer", jiwer.wer), ("cer", jiwer.cer)):
        rate = objective.score(objective.answers(spelling(guesses), False)[0], labels, metric).value
        assert rate == pytest.approx(expected(references, guesses))


def test_ctc_over_a_pack_is_torchs_mean_for_each_member():
    objective, lengths = Transcription(CHARACTERS, None), torch.tensor([9, 6])
    logits = torch.randn(3, 2, 9, 5, generator=torch.Generator().manual_seed(0))
    targets = torch.from_numpy(objective.targets(np.array(["aab", "c"], dtype=object)))
    assert targets.tolist() == [[2, 2, 3], [4, 0, 0]]
    for member, loss in enumerate(objective.losses((logits, lengths), targets).mean(1)):
        scores = logits[member].log_softmax(-1).transpose(0, 1)
        torch.testing.assert_close(loss, ctc_loss(scores, targets, lengths, torch.tensor([3, 1])))


@pytest.mark.parametrize("kind", ["transcribe", "classify"])
def test_a_clips_loss_is_the_same_alone_in_a_batch_and_with_more_padding(speech, kind):
    task = speech[kind]
    pack = pack_of(job_of("bl-just", EXACT, model=TINY | {"dropout": 0}), task)
    batch = task.labeled(next(pack.phase("test", 1, [1])))
    assert len(batch.lengths.unique()) > 3

    def losses(inputs, rows=slice(None)):
        part = Batch(inputs[rows], batch.targets[rows], batch.lengths[rows])
        return task.objective.losses(pack.forward(part), part.targets)

    together = losses(batch.inputs)
    assert_close(losses(pad(batch.inputs, (0, 0, 0, 17), value=5)), together)
    for row, length in enumerate(batch.lengths):
        assert_close(losses(batch.inputs[:, :length], [row]), together[:, [row]])


@pytest.mark.parametrize("loss", ["best-rq", "cpc"])
def test_lower_losses_never_look_at_padding(speech, loss):
    task = speech["transcribe"]
    pack = pack_of(job_of("bl-just", EXACT | {"unsupervised_loss": loss}, model=TINY), task)
    batch = task.unlabeled(next(pack.phase("test", 1, [1])))
    padding = torch.arange(batch.inputs.shape[1]) >= batch.lengths[:, None]
    values = []
    for filler in (0, 9):
        torch.manual_seed(0)
        filled = batch.with_inputs(batch.inputs.masked_fill(padding[..., None], filler))
        values.append(pack.shared.lower_problem(task).losses[0].loss(pack, task, filled))
    assert padding.any()
    assert_close(*values)


@pytest.mark.parametrize("loss", ["best-rq", "cpc", "infonce"])
def test_bl_just_learns_to_transcribe_with_each_loss(speech, tmp_path, loss):
    params = {"epochs": 5, "n1": 5, "n2": 15, "gamma_max": 0.3, "alpha": 0.01, "rho": 0.003}
    params |= {"unsupervised_loss": loss, "mask_span": 4, "mask_start": 0.1}
    job = job_of("bl-just", params, model=TINY | {"width": 32}, metric="wer", test=True)
    last, curves = train(job, speech["transcribe"], tmp_path)
    assert last[0].test.value < 0.2
    assert curves[0][5]["unsupervised_loss"] < 0.9 * curves[0][1]["unsupervised_loss"]


def test_batches_come_from_buckets_that_cover_every_clip_evenly(speech):
    loader, rng = speech["transcribe"].loader, np.random.default_rng(0)
    picks = np.array([loader.pick(rng, 400, 10) for _ in range(2000)])
    assert np.ptp(picks, axis=1).max() < 20
    assert 20 < np.bincount(picks.ravel()).min() <= np.bincount(picks.ravel()).max() < 90
    data = speech["transcribe"].dataset
    assert (np.diff(np.diff(data.offsets)[data.labeled.rows]) >= 0).all()
