"""Loads a spec's data, checks the spec against it, and fills in every default."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dashboards.live import track
from dashboards.text import describe_data, describe_reading, listed
from sweeps.environment import cache_folder
from sweeps.spec.baselines import baseline_params
from sweeps.spec.encoders import default_model, encoder_params, encoder_use
from sweeps.spec.grid import grid_points
from sweeps.spec.schema import (
    CLASS_METRICS,
    MAX_TRIALS,
    TEXT_METRICS,
    Confirm,
    Spec,
    default_siblings,
)
from sweeps.spec.space import Space
from sweeps.spec.user_code import Snapshot, references
from trainables.data.cache import Cache, untracked
from trainables.data.dataset import Dataset
from trainables.data.folds import FOLDS, most_folds
from trainables.data.label_prior import labels_are_known
from trainables.data.load import load_dataset, resolved_settings
from trainables.data.sharding import Sharing, Workers
from trainables.encoders.sources import EncoderSource, find_encoder, local_source
from trainables.errors import InputError
from trainables.methods import get_method
from trainables.models import (
    DEFAULT_MODELS,
    Conformer,
    Factory,
    OnEncoder,
    Shape,
    parse_model,
    with_default_name,
)
from trainables.simple import MOST_BOOSTED_CLASSES, SIMPLE_MODELS
from trainables.storage import StoragePath

FREE_SPEECH_TRIALS = 6
_MIN_TRIALS = {"table": 16, "features": 16, "image": 8, "audio": 8, "frames": 8, "finetuned": 4}


@dataclass(frozen=True)
class Prepared:
    spec: Spec
    dataset: Dataset
    spaces: dict[str, Space]
    """Each method has a search space. The spec's own method comes first, then its baselines."""
    grids: dict[str, list[dict[str, Any]] | None]
    """This lists the points of each method's space, or holds None if there are too many."""
    budgets: dict[str, int]
    """Each method gets this many trials, fewer than requested only if its space is that small."""
    code: Snapshot
    encoders: dict[str, EncoderSource]

    def first_budget(self, method: str) -> int:
        """Return the number of trials that a method gets whatever they show."""
        return min(self.budgets[method], self.spec.search.min_trials or MAX_TRIALS)

    def describe_data(self) -> list[str]:
        """Return the lines that show users how their data was read, without the warnings."""
        data = self.dataset
        lines = [describe_data(data.sizes(), data.describe(), data.refit)]
        lines += [*describe_reading(data.reading.model_dump()), *data.notes]
        return lines + [f"Your code: {listed(sorted(self.code.files))}"] * bool(self.code.files)


def open_cache(quiet: bool = True) -> Cache:
    return Cache(cache_folder(), untracked if quiet else track)


def shared_shards(spec: Spec) -> StoragePath | None:
    """Return the folder of decoded data that all sweeps in this one's storage share."""
    return StoragePath(spec.storage) / "decoded" if spec.storage else None


def prepare(
    spec: Spec,
    quiet: bool = True,
    code: Snapshot | None = None,
    download: bool = True,
    workers: Workers | None = None,
) -> Prepared:
    """Read the data and fill in the defaults. ``code`` is the snapshot that is being imported.

    Without ``download``, encoders on the Hub are left unchecked, and the result can't be trained.
    With ``workers``, images and clips are decoded into the storage. Without them, only a stored
    sweep looks there, for what a cluster has decoded.
    """
    code = code or Snapshot.take(spec)
    spec = spec.model_copy(update={"data": spec.data.for_a_sweep()})

    use = encoder_use(spec)

    def stride(shape: Shape) -> float:
        # The weights are checked later, against the defaults that the data decides.
        given = with_default_name(spec.model, "audio") | {"init": None}
        given |= {"name": "conformer", "encoder": "any"} if use else {}
        space = Space(spec.method, given, spec.params)
        strides = [_probe(model, shape, "audio") for model in space.models()]
        if None in strides:
            raise InputError("model.factory: to transcribe, it should return ([B, T, D], lengths).")
        return max(stride or 1 for stride in strides)

    cache = open_cache(quiet)
    shards = shared_shards(spec) if workers or (spec.id and spec.data_fingerprint) else None
    sharing = Sharing(shards, workers) if shards else None
    dataset = load_dataset(spec.data, cache, stride, use, sharing, spec.data_fingerprint)
    model = default_model(spec, dataset)
    spec = _for_known_labels(spec, dataset) if labels_are_known(dataset) else _for_free_speech(spec)
    space = _space(spec.method, model, _own_params(spec, model, dataset), spec, dataset)
    spaces = {spec.method: space}
    for name, params in spec.search.baselines.items():
        if name != spec.method:
            try:
                derived = spec.baseline_spaces.get(name) or baseline_params(name, space, dataset)
                spaces[name] = _space(name, model, derived | params, spec, dataset)
            except InputError as error:
                raise InputError(f"search.baselines: {error}") from None
    baselines = {name: each.plain() for name, each in spaces.items() if name != spec.method}
    models = (model for each in spaces.values() for model in each.models())
    encoders = {
        name: find_encoder(name, spec.revisions.get(name), dataset.kind, cache)
        for name in dict.fromkeys(model["encoder"] for model in models if dataset.encoding)
        if download or (local_source(name) and "://" not in name)
    }
    grids = {name: grid_points(each, spec.search.seed) for name, each in spaces.items()}
    search: dict[str, Any] = {
        "trials": _trials(spec, space, grids[spec.method]),
        "metric": _metric(spec, dataset),
        "baselines": {name: spec.search.baselines[name] for name in baselines},
        "confirm": _confirm(spec, dataset),
        "simple_models": _simple_models(spec, dataset),
    }
    filled = {
        "data": resolved_settings(spec.data, dataset),
        "model": space.model,
        "params": space.plain(),
        "search": spec.search.model_copy(update=search),
        "data_fingerprint": dataset.fingerprint,
        "code_fingerprint": code.fingerprint(references(spec), spec.include),
        "baseline_spaces": baselines,
        "revisions": {name: source.revision for name, source in encoders.items()},
    }
    budgets = {
        name: min(search["trials"], len(grid) if grid else MAX_TRIALS)
        for name, grid in grids.items()
    }
    return Prepared(spec.model_copy(update=filled), dataset, spaces, grids, budgets, code, encoders)


def _for_known_labels(spec: Spec, dataset: Dataset) -> Spec:
    """Default to a few trials, which may double twice."""
    search, changes = spec.search, dict[str, Any]()
    given = search.model_fields_set
    if "trials" not in given and search.sampler != "grid":
        fewest = search.min_trials or _MIN_TRIALS[dataset.profile]
        changes = {"min_trials": fewest, "trials": min(4 * fewest, MAX_TRIALS)}
    if "early_stopping" not in given and dataset.profile == "features":
        changes["early_stopping"] = "none"  # Early scores there say next to nothing of the last.
    if "siblings" not in given:
        changes["siblings"] = default_siblings(vars(search) | changes)
    return spec.model_copy(update={"search": search.model_copy(update=changes)})


def _for_free_speech(spec: Spec) -> Spec:
    """Default to a few whole trials. Each is slow, and CTC's plateau hides which will win."""
    search, changes = spec.search, dict[str, Any]()
    if "early_stopping" not in search.model_fields_set:
        changes = {"early_stopping": "none", "siblings": 0}
    if search.sampler != "grid":
        changes["trials"] = FREE_SPEECH_TRIALS
    changes = {key: value for key, value in changes.items() if key not in search.model_fields_set}
    if search.confirm and "top" not in search.confirm.model_fields_set:
        changes["confirm"] = search.confirm.model_copy(update={"top": 1})
    return spec.model_copy(update={"search": search.model_copy(update=changes)})


def _own_params(spec: Spec, model: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Return the spec's ``params``. For a grid, fix those it omits at the method's defaults."""
    if spec.search.sampler != "grid":
        return encoder_params(spec) | spec.params
    space = Space(spec.method, model, {}, get_method(spec.method).space(dataset))
    return space.nearest({}) | spec.params


def _trials(spec: Spec, space: Space, grid: list[dict[str, Any]] | None) -> int:
    if spec.search.sampler != "grid":
        return spec.search.trials
    if grid is None:
        unbounded = [name for name, entry in space.searched.items() if entry.count() > MAX_TRIALS]
        raise InputError(
            f"search.sampler: a grid may have {MAX_TRIALS:,} points at most. Give "
            f"{', '.join(unbounded) or 'the parameters'} a step, or fewer options."
        )
    return spec.search.trials if "trials" in spec.search.model_fields_set else len(grid)


def _space(
    name: str, model: dict[str, Any], params: dict[str, Any], spec: Spec, dataset: Dataset
) -> Space:
    method = get_method(name)
    if method.needs_classes and dataset.transcribe:
        raise InputError(
            f"method: {name} can't learn from transcripts: {method.needs_classes}. Use bl-just or, "
            "if each text is a class, set data.task to classify."
        )
    if method.uses_unlabeled and not len(dataset.unlabeled):
        raise InputError(
            f"{spec.data.source}: {name} needs unlabelled rows, and there are none. Leave some "
            "targets empty, name a file as data.unlabeled, or hide labels with data.labeled."
        )
    defaults = method.space(dataset)
    is_stored = spec.data_fingerprint if name == spec.method else name in spec.baseline_spaces
    if is_stored:  # A stored space is whole, and takes nothing that was added since.
        defaults = {key: entry for key, entry in defaults.items() if key in params}
    space = Space(name, model, params, defaults)
    strides = [_probe(settings, dataset.input_shape, dataset.kind) for settings in space.models()]
    method.check(dataset, space.extremes, None not in strides)
    return space


def _probe(settings: dict[str, Any], shape: Shape, kind: str) -> float | None:
    """Check that a model accepts this data, and return its stride if it outputs frames."""
    model = parse_model(settings)
    if isinstance(model, OnEncoder):  # Its inputs' shape is known only once they are encoded.
        return model.stride if isinstance(model, Conformer) else None
    if kind not in model.kinds:
        raise InputError(
            f"model.name: {settings['name']} takes {' or '.join(model.kinds)} data, and this is "
            f"{kind} data. Use {DEFAULT_MODELS[kind]}."
        )
    if kind == "image" and min(shape[1:]) < model.smallest_image:
        raise InputError(
            f"model.name: {settings['name']} needs images of {model.smallest_image} pixels a side "
            f"or more; found {min(shape[1:])}. Set data.image_size."
        )
    if not isinstance(model, Factory) and not model.init:  # no need to import PyTorch
        return model.stride if isinstance(model, Conformer) else None
    import torch

    from trainables.models.backbones import build_backbone

    try:
        with torch.random.fork_rng([]):
            return build_backbone(model, shape, kind == "audio").stride
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"model: fails on inputs of shape {list(shape)}: {error!r}") from error


def _confirm(spec: Spec, dataset: Dataset) -> Confirm | None:
    """Fill in the folds. Slow trials get fewer, so that all reruns together number the same."""
    confirm = spec.search.confirm
    if confirm and confirm.folds and not dataset.refit:
        raise InputError(
            "search.confirm.folds: would train on the validation rows. Set data.refit to true."
        )
    if not confirm or not dataset.refit:
        return confirm
    filled = {
        "folds": min(confirm.folds or (FOLDS if dataset.has_rows else 3), most_folds(dataset))
    }
    if not dataset.has_rows and "top" not in confirm.model_fields_set:
        filled["top"] = 2
    return confirm.model_copy(update=filled)


def _simple_models(spec: Spec, dataset: Dataset) -> tuple[str, ...]:
    if (asked := spec.search.simple_models) is not None:
        if asked and not dataset.has_rows:
            raise InputError("search.simple_models: need a table, or a frozen encoder's features.")
        return tuple(dict.fromkeys(asked))
    if not dataset.has_rows or not spec.search.baselines:
        return ()
    is_boosted = len(dataset.classes) <= MOST_BOOSTED_CLASSES
    return tuple(name for name in SIMPLE_MODELS if is_boosted or name != "boosting")


def _metric(spec: Spec, dataset: Dataset) -> str:
    allowed = TEXT_METRICS if dataset.transcribe else CLASS_METRICS
    if spec.search.metric not in ("auto", *allowed):
        raise InputError(
            f"search.metric: {'transcripts' if dataset.transcribe else 'classes'} are scored by "
            f"{', '.join(allowed[:-1])} or {allowed[-1]}; found {spec.search.metric!r}"
        )
    return allowed[0] if spec.search.metric == "auto" else spec.search.metric


@contextmanager
def pinned(
    spec: Spec, quiet: bool, download: bool = True, workers: Workers | None = None
) -> Iterator[Prepared]:
    """Prepare a spec. Inside, its users' code is as it was on entry, whatever is edited."""
    with Snapshot.take(spec).imported() as code:
        yield prepare(spec, quiet, code, download, workers)
