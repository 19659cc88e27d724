"""Augmentation of rows, images and clips, and smoothed labels."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.training import assert_close, job_of, pack_of
from trainables.models.layers import length_mask
from trainables.tasks.augment import clip_view, image_view, table_view

lengths_of_clips = st.lists(st.integers(1, 300), min_size=1, max_size=6).map(torch.tensor)


@pytest.mark.parametrize("noise", [0.2, 0.8])
def test_swapping_cells_adds_half_the_variance_that_noise_does(noise):
    torch.manual_seed(0)
    rows = torch.randn(20_000, 10)
    moved = table_view(rows, torch.arange(10), torch.ones(10), torch.tensor(noise)) - rows
    assert moved.var() == pytest.approx(1.5 * noise**2, rel=0.05)


@given(st.floats(0.01, 10), st.floats(-3, 3))
def test_a_blank_image_stays_finite(strength, shade):
    assert image_view(torch.full((4, 3, 8, 8), shade), strength, flip=True).isfinite().all()


@given(lengths_of_clips, st.floats(0.01, 20))
def test_a_clips_view_fits_its_length_and_ignores_padding(lengths, strength):
    frames, views = torch.ones(len(lengths), int(lengths.max()), 8), []
    for filler in (0, 9):
        torch.manual_seed(0)
        padded = frames.masked_fill(~length_mask(lengths, frames.shape[1])[..., None], filler)
        views.append(clip_view(padded, lengths, strength))
    view, new = views[0]
    assert_close(*views)
    assert 1 <= new.min() <= new.max() <= view.shape[1] <= 2.1 * frames.shape[1] + 1
    assert not view[~length_mask(new, view.shape[1])].any()


def test_the_faintest_view_of_a_clip_is_the_clip():
    torch.manual_seed(0)
    lengths = torch.tensor([30, 17])
    frames = torch.randn(2, 30, 8) * length_mask(lengths, 30)[..., None]
    view, new = clip_view(frames, lengths, 1e-9)
    assert_close((view, new), (frames, lengths), 1e-4)


def test_a_long_clip_loses_only_moments_at_its_ends():
    torch.manual_seed(0)
    clock = torch.arange(1500.0)[None, :, None].expand(50, -1, 8)
    view, _ = clip_view(clock, torch.full([50], 1500), 1.0)
    assert view[:, 0].max() < 6
    assert view.amax((1, 2)).median() > 1494


def test_smoothing_spreads_training_labels_and_leaves_scores_alone(digits):
    plain, smooth = (
        pack_of(job_of("supervised", {"label_smoothing": s}), digits) for s in (0, 0.2)
    )
    targets = digits.labeled(next(smooth.phase("test", 1, [1]))).targets
    assert targets.unique().tolist() == pytest.approx([0.02, 0.82])
    [a], [b] = (digits.score(pack, digits.dataset.validation, "error") for pack in (plain, smooth))
    assert a[1] == b[1]
