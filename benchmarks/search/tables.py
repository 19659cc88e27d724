"""The two tables and two methods on which the search is measured."""

from sweeps.spec.loading import load_spec

SETS = {
    "digits": {"source": "digits", "labeled": 50},
    "letter": {"source": "letter/letter-recognition.csv", "target": "Letter", "labeled": 520},
}
METHODS = ("bl-just", "meta-semi")


def table_spec(root, name, method, overrides):
    data = SETS[name] if name == "digits" else SETS[name] | {"source": root / SETS[name]["source"]}
    return load_spec({"method": method, "data": data}, overrides)
