"""Builds the lower problem that ``unsupervised_loss`` names: one loss, or the sum of two."""

from dataclasses import replace
from typing import Any

from torch import nn

from trainables.methods.lower_losses import BestRq, Cpc, InfoNce, LowerLoss
from trainables.methods.self_labels import SelfLabels, SelfTranscripts
from trainables.packs.descent import Term
from trainables.tasks.task import Task


class LowerProblem:
    def __init__(self, name: str, task: Task) -> None:
        guessing = SelfLabels if task.labels_are_known else SelfTranscripts
        kinds = {"self-labels": guessing, "infonce": InfoNce, "best-rq": BestRq, "cpc": Cpc}
        self.losses: list[LowerLoss] = [kinds[part]() for part in name.split("+")]
        self._task = task

    def terms(self) -> list[Term]:
        """Return g. A loss that is added to self-labels is weighed by ``acoustic_weight``."""
        first, *added = (loss.term(self._task) for loss in self.losses)
        weighed = (term.times(lambda params: params.acoustic_weight) for term in added)
        return [first, *(replace(term, name="acoustic_loss") for term in weighed)]

    def head(self, features: int, params: Any) -> nn.Module:
        """Return η, which is the last loss's head with the buffers of the others."""
        *others, head = (loss.head(features, self._task, params) for loss in self.losses)
        for name, buffer in (named for other in others for named in other.named_buffers()):
            head.register_buffer(name, buffer)
        return head
