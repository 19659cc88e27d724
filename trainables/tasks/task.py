"""A data set on a device, with the batches, losses and scores that methods ask of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.data.dataset import Dataset, Split
from trainables.data.features import width
from trainables.jobs import Score
from trainables.methods.base import Params
from trainables.models import Model
from trainables.models.network import Network
from trainables.tasks import augment, losses
from trainables.tasks.batch import Batch, to_device

if TYPE_CHECKING:
    from trainables.packs.pack import Pack

_PROJECTION = 64
_SCORING_BATCH = 512


class Task:
    """Classification, with InfoNCE over two views as the unsupervised loss."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self._inputs = torch.tensor(dataset.inputs, device=device)
        widths = [width(column) for column in dataset.preprocessing["columns"]]
        self._owners = to_device(np.repeat(np.arange(len(widths)), widths), device)

    def network(self, model: Model, params: Params) -> Network:
        """Fresh weights. η is drawn last, so every method starts from the same θ and φ."""
        backbone = model.build(self.dataset.input_shape).eval()
        with torch.no_grad():
            features = backbone(torch.zeros(2, *self.dataset.input_shape)).shape[-1]
        supervised = nn.Linear(features, len(self.dataset.classes))
        unsupervised = nn.Linear(features, _PROJECTION) if params.lower_loss() else None
        return Network(backbone, supervised, unsupervised).train()

    def labeled(self, pack: Pack) -> Batch:
        """This step's labelled batch, augmented, with class probabilities as its targets."""
        split = self.dataset.labeled
        picked = _pick(pack.rng, len(split), pack.shared.labeled_batch)
        return self.view(pack, self._batch(pack, split.rows[picked], split.labels[picked]))

    def unlabeled(self, pack: Pack) -> Batch:
        """This step's unlabelled batch, not yet augmented."""
        rows = self.dataset.unlabeled
        return self._batch(pack, rows[_pick(pack.rng, len(rows), pack.shared.unlabeled_batch)])

    def view(self, pack: Pack, batch: Batch) -> Batch:
        if not pack.shared.augment:
            return batch
        inputs = augment.table_view(batch.inputs, self._owners, pack.shared.augment)
        return Batch(inputs, batch.targets)

    def supervised_loss(self, pack: Pack, batch: Batch) -> Tensor:
        """f, for each member."""
        return losses.cross_entropy(pack.forward(batch), batch.labels).mean(1)

    def unsupervised_loss(self, pack: Pack, batch: Batch) -> Tensor:
        """g, for each member."""
        views = self.view(pack, batch).join(self.view(pack, batch))
        return losses.info_nce(pack.forward(views, head="unsupervised"), pack.shared.temperature)

    def score(self, pack: Pack, split: Split, metric: str) -> list[Score]:
        """Each member's score on every example of ``split``."""
        total, wrong = [], []
        for batch in self._in_order(pack, split):
            logits = pack.predict(batch, averaged=pack.shared.scores_average())
            total.append(losses.cross_entropy(logits, batch.labels).sum(1))
            wrong.append(logits.argmax(-1) != batch.labels.argmax(-1))
        sizes = np.ones(len(split))
        if metric == "balanced_error":
            counts = np.bincount(split.labels)
            sizes = len(split) / np.count_nonzero(counts) / counts[split.labels]
        mean_losses = (torch.stack(total).sum(0) / len(split)).tolist()
        mistakes = torch.cat(wrong, 1).cpu().numpy() * sizes
        return [Score(row, sizes, loss) for row, loss in zip(mistakes, mean_losses, strict=True)]

    def _in_order(self, pack: Pack, split: Split) -> Iterator[Batch]:
        size = pack.shared.micro_batch or _SCORING_BATCH
        for start in range(0, len(split), size):
            piece = slice(start, start + size)
            yield self._batch(pack, split.rows[piece], split.labels[piece])

    def _batch(self, pack: Pack, rows: NDArray[Any], labels: NDArray[Any] | None = None) -> Batch:
        inputs = self._inputs.index_select(0, to_device(rows.copy(), self.device)).to(pack.dtype)
        if labels is None:
            return Batch(inputs)
        one_hot = labels[:, None] == np.arange(len(self.dataset.classes))
        return Batch(inputs, to_device(one_hot, self.device).to(pack.dtype))


def _pick(rng: np.random.Generator, available: int, size: int) -> NDArray[Any]:
    return rng.choice(available, min(size, available), replace=False)
