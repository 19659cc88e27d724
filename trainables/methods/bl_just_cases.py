"""These special cases of BL-JUST run its training loop with some parameters held constant."""

from typing import Any, ClassVar, Literal

from pydantic import create_model

from trainables.data.dataset import Dataset
from trainables.data.label_prior import labels_are_known
from trainables.methods.base import Params, epoch_steps, log_range
from trainables.methods.bl_just import BlJust, BlJustParams
from trainables.methods.bl_just_space import LowerLossParams
from trainables.methods.speech_space import MOST, baseline_steps
from trainables.settings import NonNegative

_SUPERVISED_STEPS = {"table": (0.1, 2), "features": (0.6, 2), "audio": (1, 3), "frames": (1, 3)}


def _without(params: type[Params], *unused: str, **constants: Any) -> type[Params]:
    """Derive a class in which these parameters are constants that a spec can't name."""
    constants |= {name: params.model_fields[name].default for name in unused}
    fields: Any = {name: (ClassVar[Any], value) for name, value in constants.items()}
    return create_model(params.__name__, __base__=params, **fields)


class Supervised(BlJust):
    """The supervised baseline has N1 = 0 and γ = 0."""

    _g_params = LowerLossParams.model_fields.keys() - Params.model_fields.keys()
    params = _without(BlJustParams, "rho", *_g_params, n1=0, gamma_max=0.0)
    uses_unlabeled = False
    # Because it is the usual baseline, it is pruned more gently. It has no siblings, because its
    # fine-tuning is only more of the same training.
    halving = ((1 / 3, 1 / 3),)
    after_trunk = ()

    def space(self, dataset: Dataset) -> dict[str, Any]:
        if not labels_are_known(dataset):
            own = {"n2": baseline_steps(dataset), "weight_decay": log_range(0.01, 0.3)}
            return super().space(dataset) | own
        # A small labelled set of rows or images is soon overfitted, while CTC keeps improving.
        bounds = _SUPERVISED_STEPS.get(dataset.profile, (0.25, 1.5))
        n2 = log_range(*(epoch_steps(dataset, bound) for bound in bounds))
        own = {"n2": n2, "weight_decay": log_range(0.01, 1)}
        if dataset.profile == "features":
            own |= {"alpha": log_range(4e-3, 3e-2), "weight_decay": log_range(0.1, 3)}
        if not dataset.has_rows:
            # Self-labels train on views of strength 2, so this must be free to do the same.
            own["augment"] = log_range(0.7, 3)
        return super().space(dataset) | own


class _PretrainParams(BlJustParams):
    # Self-labels are left out, because they would come from a φ that has seen no label.
    unsupervised_loss: Literal["infonce", "best-rq", "cpc"] = "infonce"


class PretrainFinetune(BlJust):
    """Pretraining has N2 = 0, so fine-tuning is all the training that φ gets."""

    params = _without(_PretrainParams, "alpha", n2=0, gamma_max=0.0)

    def space(self, dataset: Dataset) -> dict[str, Any]:
        joint, supervised = BlJust().space(dataset), Supervised().space(dataset)["n2"]
        epochs = joint.get("epochs", self.params().epochs)
        return super().space(dataset) | {
            "unsupervised_loss": ["best-rq", "cpc"]
            if dataset.profile in ("audio", "frames")
            else "infonce",
            "n1": joint["n2"],
            "rho": joint["alpha"],
            "n3": log_range(epochs * supervised["low"], epochs * supervised["high"]),
            "tau": log_range(joint["alpha"]["low"] / 3, joint["alpha"]["high"]),
        }

    def starts(self, dataset: Dataset) -> list[dict[str, Any]]:
        longest = {"n1": MOST, "n3": MOST, "rho": 3e-3, "tau": 3e-3}
        return super().starts(dataset) if labels_are_known(dataset) else [longest]


class _JustParams(BlJustParams):
    per_member = BlJustParams.per_member | {"gamma"}

    gamma: NonNegative = 1.0

    def gamma_at(self, k: int) -> float:
        return self.gamma


class Just(BlJust):
    """JUST has N1 = 0 and a constant γ."""

    params = _without(_JustParams, "rho", "gamma_max", n1=0)


class Alternating(BlJust):
    """Alternating training has γ = 0."""

    params = _without(BlJustParams, gamma_max=0.0)

    def starts(self, dataset: Dataset) -> list[dict[str, Any]]:
        return super().starts(dataset) if labels_are_known(dataset) else [{"n1": MOST, "n2": MOST}]
