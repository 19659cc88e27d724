"""Writes an MLflow model. Importing MLflow for ``save_model`` would add 1.5 s to every export.

It carries a copy of ``trainables``, so it loads where semisweep is not installed.
"""

import json
import platform
import uuid
import zipfile
from datetime import UTC, datetime
from importlib.metadata import packages_distributions, version
from pathlib import Path

import trainables
from sweeps.spec.loading import to_yaml
from sweeps.spec.user_code import Snapshot
from trainables.serving.card import ModelCard

_NEEDED = (
    "mlflow",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "threadpoolctl",
    "torch",
)
_NEEDED_FOR = {"image": ("pillow",), "audio": ("rapidfuzz", "soundfile", "soxr")}
_LOADER = """import sys
from pathlib import Path


def _load_pyfunc(data):
    # Last on the path, so that it never hides an installed semisweep.
    sys.path.append(str(Path(data).absolute() / "trainables.zip"))
    from trainables.serving.pyfunc import FrameModel

    return FrameModel(Path(data).absolute())
"""


def write_model(folder: Path, card: ModelCard, weights: bytes, code: Snapshot) -> None:
    requirements = _requirements(card, code)
    python = platform.python_version()
    flavor = {"loader_module": "semisweep_model", "code": "code", "data": "data"}
    environments = {"conda": "conda.yaml", "virtualenv": "python_env.yaml"}
    described = {
        "flavors": {"python_function": flavor | {"env": environments, "python_version": python}},
        "signature": _signature(card),
        "metadata": {"semisweep_format_version": card.format_version},
        "mlflow_version": version("mlflow"),
        "model_uuid": uuid.uuid4().hex,
        "utc_time_created": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
    }
    conda = [f"python={python}", "pip", {"pip": requirements}]
    texts = {
        "MLmodel": to_yaml(described),
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
        "conda.yaml": to_yaml(
            {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": conda}
        ),
        "python_env.yaml": to_yaml(
            {
                "python": python,
                "build_dependencies": ["pip"],
                "dependencies": ["-r requirements.txt"],
            }
        ),
        "code/semisweep_model.py": _LOADER,
        "data/model.json": card.model_dump_json(indent=1) + "\n",
    }
    files = {name: text.encode() for name, text in texts.items()} | {
        "data/weights.safetensors": weights
    }
    files |= {f"data/code/{name}": content for name, content in code.files.items()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    library = Path(trainables.__file__).parent
    with zipfile.ZipFile(folder / "data/trainables.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(library.rglob("*.py")):
            archive.writestr(path.relative_to(library.parent).as_posix(), path.read_bytes())


def _requirements(card: ModelCard, code: Snapshot) -> list[str]:
    names = {*_NEEDED, *_NEEDED_FOR.get(card.kind, ()), *["transformers"] * card.has_encoder}
    names |= {"kaldi-decoder", "kaldifst"} if card.decoder == "beam" else set()
    owners = packages_distributions() if code.installed else {}
    names |= {name.lower() for module in code.installed for name in owners.get(module, ())}
    # A local version such as +cpu is on no index.
    return [f"{name}=={version(name).partition('+')[0]}" for name in sorted(names)]


def _signature(card: ModelCard) -> dict[str, str]:
    # MLflow would refuse whole numbers for a column of type double, and numbers for a string. But
    # only as a string does 2.500 reach a model for which it is 2500.
    columns = card.preprocessing.get("columns", [])
    texts = {column["name"] for column in columns if column.get("thousands_points")}
    kind = "any" if card.takes_rows else "binary"
    inputs = [
        {"type": "string" if name in texts else kind, "name": name, "required": True}
        for name in card.input_names()
    ]
    outputs = [{"type": "string", "name": "prediction", "required": True}]
    switch = {"name": "probabilities", "type": "boolean", "default": False, "shape": None}
    parts = {"inputs": inputs, "outputs": outputs} | (
        {} if card.transcribe else {"params": [switch]}
    )
    return {name: json.dumps(part) for name, part in parts.items()}
