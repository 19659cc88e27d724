"""A spec joined with its data, and every default filled in."""

from dataclasses import dataclass

from sweeps.space import Space
from sweeps.spec import Spec
from trainables.data.dataset import Dataset
from trainables.data.load import load_dataset
from trainables.errors import InputError
from trainables.methods import get_method


@dataclass(frozen=True)
class Prepared:
    spec: Spec
    dataset: Dataset
    spaces: dict[str, Space]
    """By method."""


def prepare(spec: Spec) -> Prepared:
    dataset = load_dataset(spec.data)
    method = get_method(spec.method)
    if method.uses_unlabeled and len(dataset.unlabeled) < 2:
        raise InputError(
            f"{spec.data.source}: {spec.method} needs unlabelled rows, and there are "
            f"{len(dataset.unlabeled)}. Leave some targets empty, name a file as data.unlabeled, "
            "or hide labels with data.labeled."
        )
    space = Space(spec.method, spec.model, method.space(dataset) | spec.params)
    data = spec.data.model_copy(
        update={
            "target": dataset.preprocessing["target"],
            "validation": spec.data.validation or len(dataset.validation),
        }
    )
    filled = spec.model_copy(
        update={
            "data": data,
            "model": space.model,
            "params": space.plain(),
            "data_fingerprint": dataset.fingerprint,
        }
    )
    return Prepared(filled, dataset, {spec.method: space})
