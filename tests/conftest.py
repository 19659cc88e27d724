import functools
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.helpers import samples
from tests.helpers.training import CPU
from trainables.data.cache import Cache
from trainables.data.load import load_dataset
from trainables.data.settings import DataSettings
from trainables.encoders.sources import find_encoder
from trainables.errors import InputError
from trainables.models import DEFAULT_ENCODERS
from trainables.tasks.task import Task

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_ignore_collect(collection_path, config):
    """``pytest -m gpu`` imports no other tests, so it needs no Ray, Optuna or MLflow."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text() or None
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMISWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture
def no_ray():
    from tests.helpers.without_ray import without_ray

    with without_ray():
        yield


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    return Task(load_dataset(DataSettings(source="digits", labeled=50), Cache(folder)), CPU)


@pytest.fixture
def load_data(tmp_path):
    def load(source, **settings):
        given = {key: str(v) if isinstance(v, Path) else v for key, v in settings.items()}
        return load_dataset(DataSettings(source=str(source), **given), Cache(tmp_path / "cache"))

    return load


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    source = str(samples.picture_folder(root / "shapes"))
    return Task(load_dataset(DataSettings(source=source, labeled=12), Cache(root / "cache")), CPU)


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """Return tasks on one set of clips, by ``data.task``, and one on free speech."""
    root = tmp_path_factory.mktemp("speech")
    source, cache = str(samples.manifest(root)), Cache(root / "cache")
    free = DataSettings(source=samples.free_speech(root / "free.parquet")[0], labeled=18)
    return {"free": Task(load_dataset(free, cache), CPU)} | {
        task: Task(load_dataset(DataSettings(source=source, labeled=18, task=task), cache), CPU)
        for task in ("transcribe", "classify")
    }


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Return a function from a family's name to the folder of a tiny encoder."""
    from tests.helpers.encoders import tiny_encoder

    root = tmp_path_factory.mktemp("encoders")
    return functools.cache(lambda family: str(tiny_encoder(root / family, family)))


@pytest.fixture(scope="session")
def real_encoder(tmp_path_factory):
    """Find a pretrained encoder among those that have been downloaded."""

    def find(kind):
        name = DEFAULT_ENCODERS[kind]
        try:
            return find_encoder(name, None, kind, Cache(tmp_path_factory.mktemp("cache")))
        except InputError:
            pytest.skip(f"{name} has not been downloaded; `make encoders` does that")

    return find


@pytest.fixture(scope="session")
def real_data():
    """Finds a file of the public data sets, which are not part of the repository."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    root = Path(os.environ.get("SEMISWEEP_TEST_DATA", beside))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{name} is absent; set SEMISWEEP_TEST_DATA to the folder that has it")
        return str(root / name)

    return find
