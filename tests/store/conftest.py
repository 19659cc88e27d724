import pytest

from tests.helpers.stack import program
from tests.store.s3 import s3_store


@pytest.fixture(scope="session")
def s3_server():
    if not program("weed"):
        pytest.skip("needs weed, which .ci/run installs")
    with s3_store() as store:
        yield store


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
    s3_server.reset()
    return s3_server
