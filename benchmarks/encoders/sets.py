"""The public sets on which pretrained encoders are measured."""

SETS = {
    "snips": (7, {"source": "snips/train.csv", "test": "snips/test.csv"}),
    "fsdd": (10, {"source": "fsdd/fsdd.parquet", "target": "text", "task": "classify"}),
    "cifar10": (10, {"source": "cifar10/train.parquet", "test": "cifar10/test.parquet"}),
    "flowers": (5, {"source": "flowers/flowers.parquet"}),
    "banking77": (77, {"source": "banking77/train.csv", "test": "banking77/test.csv"}),
}
"""Each has its number of classes and its data. No default was chosen on the last two."""


def spec_of(root, name, per_class=15, seed=0, method="bl-just"):
    """A fifth of the labels validate, as they do by default in a file that has only so many."""
    classes, data = SETS[name]
    data = {k: str(root / v) if k in ("source", "test") else v for k, v in data.items()}
    validation = per_class * classes // 5
    data |= {"labeled": per_class * classes - validation, "validation": validation, "seed": seed}
    model = {"max_unlabeled": 5000} if name == "cifar10" else {}
    return {"name": name, "method": method, "data": data, "model": model}
