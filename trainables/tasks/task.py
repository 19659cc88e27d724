"""A task puts a data set on a device, and gives methods their batches, losses and scores."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainables.cuda import replayed
from trainables.data.dataset import Dataset, Split, column_width
from trainables.data.folds import HeldOut, holding_out
from trainables.data.label_prior import label_prior, labels_are_known
from trainables.encoders.loading import load_encoder
from trainables.models import Model, OnEncoder, layers
from trainables.models.backbones import build_backbone
from trainables.models.network import Network
from trainables.packs.batch import Batch, to_device
from trainables.packs.descent import Term
from trainables.packs.pack import Pack
from trainables.scoring.metrics import OF_PROBABILITIES, Score, positive_class
from trainables.tasks import augment
from trainables.tasks.loader import BatchLoader
from trainables.tasks.objectives import Objective, objective_for

_NOISY_FEATURES = 8
"""A wider column gets the noise of this many features in all, or its one-hot code would drown."""


class KnownLabels(NamedTuple):
    """These are the K distinct labels as targets ``[K, ...]``, and their expected proportions."""

    targets: Tensor
    prior: Tensor


class Task:
    log_softmax = staticmethod(layers.log_softmax)
    """Methods call this through the task, because their files don't import PyTorch."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self.loader = BatchLoader(dataset.inputs, dataset.offsets, dataset.preprocessing, device)
        self.labels_are_known = labels_are_known(dataset)
        self._positive = positive_class(dataset)
        columns, spread = _table_layout(dataset)
        if dataset.profile == "features":
            spread = _feature_spread(dataset)
        self._columns, self._spread = to_device(columns, device), to_device(spread, device)
        self._parts: dict[HeldOut, Task] = {}

    @cached_property
    def objective(self) -> Objective:
        data = self.dataset
        return objective_for(data.classes, data.transcribe, self._positive, data.bigrams())

    def holding_out(self, held_out: HeldOut) -> "Task":
        """Return the task of a run that doesn't learn from these labels. It shares the inputs."""
        if not self.dataset.refit:
            return self
        if held_out not in self._parts:
            part = self._parts[held_out] = copy.copy(self)
            for learned in ("objective", "known_labels", "_forest"):  # from the held-out labels too
                vars(part).pop(learned, None)
            part.dataset = holding_out(self.dataset, held_out)
        return self._parts[held_out]

    def network(self, model: Model, unsupervised_head: Callable[[int], Any]) -> Network:
        """Build a network with fresh weights. ``unsupervised_head`` takes the feature count.

        η is initialised last, so that every method starts from the same θ and φ.
        """
        dataset, encoder = self.dataset, None
        shape, sequences = dataset.input_shape, dataset.offsets is not None
        if dataset.encoded and isinstance(model, OnEncoder) and model.finetune:
            encoder = load_encoder(dataset.encoded.source, dataset.preprocessing)
            encoder.unfreeze(model.finetune)
            example = self.loader.batch(dataset.labeled.rows[:1], torch.float32).inputs.cpu()
            shape, sequences = tuple(encoder(example).shape[-1:]), dataset.transcribe
        backbone = build_backbone(model, shape, sequences)
        heads = self.objective.head(backbone.features), unsupervised_head(backbone.features)
        return Network(backbone.module, *heads, encoder).train()

    @cached_property
    def known_labels(self) -> KnownLabels:
        labels, prior = label_prior(self.dataset)
        targets = to_device(self.objective.targets(labels), self.device)
        return KnownLabels(targets, to_device(prior.astype(np.float32), self.device))

    @cached_property
    def _forest(self) -> Callable[[NDArray[Any]], NDArray[Any]]:
        from trainables.simple.tuning import forest_teacher

        return forest_teacher(self.dataset)

    def with_forest(self, pack: Pack, plain: Batch, logits: Tensor) -> Tensor:
        """Mix each member's guesses ``[P, B, C]`` with a forest's, by its ``forest_weight``."""
        if plain.guesses is None:
            return logits
        weight = pack.scalar("forest_weight")[:, None, None]
        return layers.log_softmax(logits).exp().lerp(plain.guesses, weight).add_(1e-30).log_()

    def labeled(self, pack: Pack) -> Batch:
        """Return this step's labelled batch, augmented. Classes are probabilities ``[B, C]``."""
        split = self.dataset.labeled
        picked = self.loader.pick(pack.rng, len(split), pack.shared.labeled_batch)
        batch = self._with_labels(pack, split.rows[picked], split.labels[picked])
        if (smoothing := pack.shared.label_smoothing) and not self.dataset.transcribe:
            batch.labels.mul_(1 - smoothing).add_(smoothing / len(self.dataset.classes))
        return self.view(pack, batch)

    def unlabeled(self, pack: Pack) -> Batch:
        """Return this step's unlabelled batch, not yet augmented."""
        rows = self.dataset.unlabeled
        picked = self.loader.pick(pack.rng, len(rows), pack.shared.unlabeled_batch)
        batch, encoded = self.loader.batch(rows[picked], pack.dtype), self.dataset.encoded
        if any(getattr(params, "forest_weight", 0) for params in pack.params):
            guesses = to_device(self._forest(picked), self.device)
            batch = replace(batch, guesses=guesses.to(pack.dtype))
        if encoded is None or encoded.neighbours is None:
            return batch
        which = pack.rng.integers(encoded.neighbours.shape[1], size=len(picked))
        near = self.loader.batch(encoded.neighbours[rows[picked], which], pack.dtype)
        return replace(batch, neighbours=near.inputs)

    def view(self, pack: Pack, batch: Batch, times: float = 1.0) -> Batch:
        """Return a random augmentation of the batch, at ``times`` the trial's strength."""
        strength = pack.shared.augment * times
        if not strength:
            return batch
        if self.dataset.profile == "frames":
            return batch.with_inputs(replayed(augment.frame_view, batch.inputs, strength))
        if batch.lengths is not None and self.dataset.encoding:
            return batch.with_inputs(augment.blanked(batch.inputs, batch.lengths, strength))
        if batch.lengths is not None:
            frames, lengths = replayed(augment.clip_view, batch.inputs, batch.lengths, strength)
            return Batch(frames, batch.targets, lengths)
        if batch.inputs.dim() == 4:
            images = replayed(augment.image_view, batch.inputs, strength, pack.shared.flip)
            return batch.with_inputs(images)
        differ = any(params.noise != pack.shared.noise for params in pack.params)
        noise = pack.scalar("noise")[:, None, None] if differ else pack.scalar("noise")[0]
        noise = noise * strength
        if self.dataset.profile == "features":
            rows = augment.feature_view(batch.inputs, batch.neighbours, self._spread, noise)
        else:
            rows = augment.table_view(batch.inputs, self._columns, self._spread, noise)
        return Batch(rows, batch.targets, per_member=differ)

    def supervised_loss(self, pack: Pack, batch: Batch) -> Tensor:
        """Return each member's supervised loss f, ``[P]``."""
        return self.objective.losses(pack.forward(batch), batch.labels).mean(1)

    def supervised_term(self) -> Term:
        """Return f on labelled batches, as a term of an objective."""
        return Term("supervised_loss", self.labeled, self.supervised_loss, self.objective.losses)

    def score(
        self, pack: Pack, split: Split, metric: str, probabilities: bool = False
    ) -> list[tuple[Score, float]]:
        """Return each member's score and mean loss on the whole of ``split``."""
        params, totals, answers = pack.shared, [], []
        # Without gradients, twice a training batch fits in memory wherever training does.
        size = 2 * (params.micro_batch or max(params.labeled_batch, params.unlabeled_batch))
        probabilities |= metric in OF_PROBABILITIES
        for start in range(0, len(split), size):
            rows, labels = split.rows[start : start + size], split.labels[start : start + size]
            batch = self._with_labels(pack, rows, labels)
            outputs = pack.predict(batch, averaged=params.scores_average())
            totals.append(self.objective.losses(outputs, batch.labels).sum(1))
            answers.append(self.objective.answers(outputs, probabilities))
        losses = (torch.stack(totals).sum(0) / len(split)).tolist()
        scores = (self.objective.score(a, split.labels, metric) for a in np.concatenate(answers, 1))
        return list(zip(scores, losses, strict=True))

    def _with_labels(self, pack: Pack, rows: NDArray[Any], labels: NDArray[Any]) -> Batch:
        targets = to_device(self.objective.targets(labels), self.device)
        batch = self.loader.batch(rows, pack.dtype)
        return batch.with_targets(targets if self.dataset.transcribe else targets.to(pack.dtype))


def _table_layout(dataset: Dataset) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the column behind each of a table's features, and the scale of its noise."""
    columns = dataset.preprocessing.get("columns", [])
    widths = [*map(column_width, columns)]
    first_text = sum(widths)
    if dataset.encoded and dataset.encoded.projection:  # Text follows the other columns.
        texts, _, width = dataset.encoded.projection["axes"].shape
        widths += [width] * texts
    each = np.array(widths, int)
    widest = np.inf if dataset.preprocessing.get("format_1") else _NOISY_FEATURES
    spread = np.sqrt(np.minimum(widest / np.repeat(each, each), 1), dtype=np.float32)
    # A text tells its row from all others, so with less noise the other columns would be ignored.
    spread[first_text:] *= 4
    return np.repeat(np.arange(len(each)), each), spread


def _feature_spread(dataset: Dataset) -> NDArray[Any]:
    """Return each component's inverse variance in training, scaled to a mean square of 1."""
    rows = np.union1d(dataset.labeled.rows, dataset.unlabeled)
    variance = dataset.inputs[rows[:: len(rows) // 2000 + 1]].var(0)
    spread = (variance > 0) / (variance + variance.max() / 100 + 1e-12)
    return spread / (np.sqrt(np.mean(spread**2)) + 1e-12)
