"""This module holds the default search space for speech whose transcripts don't repeat."""

from typing import Any

from trainables.data.dataset import Dataset
from trainables.methods.base import epoch_steps, log_range

_FRAMES_A_BATCH = {"audio": 1600, "frames": 1200, "finetuned": 1200}
WITH_SELF_LABELS = {"unsupervised_loss": ["self-labels", "self-labels+best-rq", "self-labels+cpc"]}
MOST = 10**9
"""A start is moved to the nearest point of its space, so this asks for the most steps."""
_LABELS_A_CLIP = 64
"""A batch has at least one clip for this many labelled ones, so that a large corpus is covered."""


def speech_space(dataset: Dataset) -> dict[str, Any]:
    """Return BL-JUST's space. At γm = 0 and N1 = 0 it is supervised training."""
    from_scratch = dataset.profile == "audio"
    clips = round(_FRAMES_A_BATCH[dataset.profile] / dataset.typical_frames())
    batch = min(max(clips, len(dataset.labeled) // _LABELS_A_CLIP, 2), 16)
    steps = epoch_steps(dataset, 6 if from_scratch else 3)
    return {
        "epochs": 8 if from_scratch else 6,
        "labeled_batch": batch,
        "unlabeled_batch": batch,
        "warmup_steps": 20,
        "clip_norm": 5.0,
        "weight_decay": 0.05,
        "schedule": "cosine",
        "augment": log_range(0.7, 1.6),
        "unsupervised_loss": "self-labels",
        "confidence_threshold": {"low": 0.3, "high": 0.6, "when": WITH_SELF_LABELS},
        "teacher_decay": 0.99,
        "gamma_max": {"low": 0, "high": 4},
        "gamma": log_range(0.3, 3),
        "alpha": log_range(1.5e-3, 5e-3),
        "rho": log_range(3e-4, 2e-3),
        "tau": log_range(1e-5, 3e-4),
        "n1": {"low": 0, "high": steps // 10},
        "n2": {"low": steps, "high": steps * 3 // 2},
        "n3": {"low": 0, "high": 20},
    }


def baseline_steps(dataset: Dataset) -> dict[str, Any]:
    """Return the baseline's N2, from BL-JUST's most steps an epoch up to about its time."""
    space = speech_space(dataset)
    most = space["n1"]["high"] + space["n2"]["high"]
    return log_range(most, max(2 * space["n2"]["low"], most + 1))


def speech_starts(dataset: Dataset) -> list[dict[str, Any]]:
    """Return supervised training and strong self-labels, each as long as it can be."""
    longest = {"n1": 0, "n2": MOST}
    starts = [{"gamma_max": 0.0}, {"gamma_max": 3.0, "augment": 1.3, "confidence_threshold": 0.35}]
    if dataset.encoding:  # With a large vocabulary, many guesses are misspelled.
        starts.append({"gamma_max": 0.3, "confidence_threshold": 0.6})
    return [longest | start for start in starts]
