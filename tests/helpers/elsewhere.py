"""Loads an export as another machine would, with nothing but its own requirements."""

import json
import os
import subprocess
import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement


def environment_of(requirements, folder):
    """Make a Python with only these packages and their dependencies, linked from ours."""
    venv.create(folder, symlinks=True)
    [packages], seen = folder.glob("lib/*/site-packages"), set()
    waiting = [Requirement(line) for line in requirements.read_text().split()]
    while waiting:
        needed = waiting.pop()
        if str(needed) not in seen:
            seen.add(str(needed))
            found = distribution(needed.name)
            assert found.version in needed.specifier
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (packages / top).exists():
                    (packages / top).symlink_to(found.locate_file(top))
            for each in map(Requirement, found.requires or []):
                extras = ("", *needed.extras)
                if not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras):
                    waiting.append(each)
    return folder / "bin/python"


_LOAD = """
import importlib.util, json, pathlib, sys, mlflow, pandas
assert not any(map(importlib.util.find_spec, ["sweeps", "trainables", "ray", "optuna"]))
model = mlflow.pyfunc.load_model(sys.argv[1])
[column] = model.metadata.get_input_schema().input_names()
cells = [pathlib.Path(each).read_bytes() if each[0] == "/" else each for each in sys.argv[2:]]
frame = pandas.DataFrame({column: cells})
print(json.dumps(list(model.predict(frame)["prediction"])))
"""


def predicted_elsewhere(model, inputs, folder):
    """``inputs`` are the paths of files, or texts."""
    python = environment_of(model / "requirements.txt", folder / "python")
    variables = os.environ | {"HF_HOME": str(folder / "empty"), "HF_HUB_OFFLINE": "1"}
    found = subprocess.run(
        [python, "-c", _LOAD, model, *inputs], cwd=folder, env=variables, capture_output=True
    )
    assert found.returncode == 0, found.stderr.decode()
    return json.loads(found.stdout)
