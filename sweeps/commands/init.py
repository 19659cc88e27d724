"""``semisweep init`` writes a commented spec that fits a user's data."""

import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from sweeps.spec.loading import load_spec, to_yaml
from sweeps.spec.preparing import prepare
from trainables.data.load import Outline, read_outline

Location = str | os.PathLike[str]
_GROUP_NAME = re.compile(r"(speaker|patient|subject|participant|client|user|customer).?(id)?", re.I)
_IMBALANCE_RATIO = 3
_PLENTY = 2000
"""A file with this many labels and no unlabelled row is taken to be one for trying a method on."""


def init(
    data: Location,
    *,
    target: str | None = None,
    unlabeled: Location | Sequence[Location] = (),
    overrides: Mapping[str, Any] | None = None,
) -> str:
    """Return the text of a spec that runs unedited. ``overrides`` maps dotted keys to values."""
    asked: dict[str, Any] = {"method": "bl-just", "data": {"source": data, "target": target}}
    asked["data"]["unlabeled"] = unlabeled
    given = load_spec(asked, overrides)
    outline = read_outline(given.data)
    splits = outline.splits
    fitted: dict[str, Any] = {
        "name": PurePosixPath(given.data.source).name.partition(".")[0][:200] or "sweep",
        "data.target": outline.rows.target,
    }
    least, has_pool = len(outline.classes.names) if outline.classes else 1, len(splits.unlabeled)
    few = max(least, min(len(splits.labeled) // 4, max(100, 20 * least)))
    hides_labels = not has_pool and (outline.strata >= 0).sum() >= _PLENTY
    if hides_labels:
        fitted["data.labeled"] = few
    elif not has_pool:
        fitted["method"] = "supervised"
    fitted |= overrides or {}
    prepared = prepare(load_spec(asked, fitted), quiet=False, download=False)
    spec, dataset = prepared.spec, prepared.dataset
    space = prepared.spaces[spec.method]
    stated = spec.data.model_dump(mode="json", exclude_defaults=True) | {"test": spec.data.test}
    if given.data.refit is None:  # It follows `labeled` and `validation`, which may be edited.
        del stated["refit"]
    own = {key.split(".")[1] for key in overrides or {} if key.startswith("params.")}
    ranges = {name: space.plain_entry(name) for name in space.searched}

    def lines() -> Iterator[str]:
        for note in (*prepared.describe_data(), *(f"Warning: {each}" for each in dataset.warnings)):
            yield from _comment(note)
        yield from _comment("Save this, then: semisweep check FILE, and semisweep run FILE")
        yield _entry("name", spec.name)
        if not len(dataset.unlabeled):
            yield from _comment(
                "Every row has a label, so this finds the best model of those alone. For "
                "semi-supervised learning, run init again with --unlabeled PATH or, to try it by "
                f"hiding labels, with --set data.labeled={few}."
            )
        yield _entry("method", spec.method)
        yield "data:"
        for key, value in stated.items():
            if key == "labeled" and hides_labels:
                yield from _comment(
                    "Every row has a label, so this hides the rest to try the method. To learn "
                    "from real unlabelled data, replace it with unlabeled: PATH.",
                    "  ",
                )
            elif key == "validation":
                then = " The export learns from these too." * dataset.refit
                yield from _comment(
                    f"These rank trials: a count, a fraction or a path.{then}", "  "
                )
            elif key == "test" and dataset.refit:
                yield from _comment("With 0, every label trains, and scores are out-of-fold.", "  ")
            yield _entry(key, value, "  ")
        for column in [] if spec.data.group else _group_columns(outline)[:1]:
            yield from _comment("To score only on ones that training has never met:", "  ")
            yield f"  # {_entry('group', column)}"
        model = {key: value for key, value in spec.model.items() if value is not None}
        if dataset.encoding:
            yield from _comment(
                "A pretrained model, by its name on Hugging Face or its folder. It is downloaded "
                "once. The other keys describe the small network on top."
            )
            size = "width" if dataset.transcribe else "hidden"
            model = {key: model[key] for key in ("encoder", size, *given.model)}
        yield _entry("model", model)
        yield from _comment(
            "Each is a value, a range or a list of options. Others keep their defaults."
        )
        yield _entry("params", ranges | {k: v for k, v in spec.params.items() if k in own})
        yield "search:"
        if spec.search.metric == "error" and _is_imbalanced(outline):
            yield from _comment(
                "Some classes are far rarer than others. To find more of those, at the price of "
                "more errors in all, set metric to f1 or balanced_error.",
                "  ",
            )
        stated_keys = {key.split(".")[1] for key in overrides or {} if key.startswith("search.")}
        search = spec.plain()["search"] | {"baselines": list(given.search.baselines)}
        if is_open := spec.search.min_trials and "trials" not in stated_keys:
            yield from _comment(
                f"It draws {spec.search.min_trials} trials, and up to {spec.search.trials} while "
                "more do better. To have a fixed number:",
                "  ",
            )
            yield f"  # {_entry('trials', spec.search.trials)}"
        for key, value in search.items():
            if key in {"metric", "baselines"} | stated_keys or (key == "trials" and not is_open):
                yield _entry(key, value, "  ")
        for key, value in spec.model_dump(mode="json", exclude_defaults=True).items():
            if key in ("seed", "resources", "python_path", "include"):
                yield _entry(key, value)

    return "\n".join(lines()) + "\n"


def _is_imbalanced(outline: Outline) -> bool:
    if outline.transcribe:
        return False
    counts = np.bincount(outline.labels[outline.splits.labeled])
    return bool(counts.max() > _IMBALANCE_RATIO * counts.min())


def _group_columns(outline: Outline) -> list[str]:
    names = outline.rows.sheets[0].table.column_names
    return [name for name in names if _GROUP_NAME.fullmatch(name) and name != outline.rows.target]


def _entry(key: str, value: Any, indent: str = "") -> str:
    # The dummy list makes the emitter use block style, even if the value is a single scalar.
    text = to_yaml({key: value, "": []}).rstrip("\n").rpartition("\n")[0]
    return textwrap.indent(text, indent)


def _comment(text: str, indent: str = "") -> list[str]:
    return [f"{indent}# {line}" for line in textwrap.wrap(" ".join(text.split()), 94)]
