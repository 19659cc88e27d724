"""The journal's mirror, the lease and fair shares, on a folder that stands for a shared mount."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.execution.fair_share import TURN_SECONDS, Claim, divide
from sweeps.spec.loading import load_spec
from sweeps.store import lease as leases
from sweeps.store.lease import Lease
from sweeps.store.locations import split_stored
from sweeps.store.mirror import Mirror, read_journal
from tests.helpers.sweeps import QUICK
from trainables.errors import InputError
from trainables.storage import StoragePath
from trainables.worker_context import NodeProbe


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 1.0)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.0)


def open_mirror(root, machine):
    storage, lease = (
        StoragePath.of(root / "storage"),
        Lease(StoragePath.of(root / "storage"), machine),
    )
    lease.acquire(print, is_new=True)
    return Mirror(root / machine, storage, lease), storage


@given(st.lists(st.lists(st.binary(min_size=1, max_size=40), max_size=30), min_size=1, max_size=3))
def test_the_mirror_always_equals_the_journal_and_stays_in_few_pieces(tmp_path_factory, runs):
    root, written = tmp_path_factory.mktemp("mirror"), b""
    for lines in runs:
        mirror, storage = open_mirror(root, "head")
        for line in lines:
            mirror.append(len(written), line)
            written += line
            mirror.flush()
            assert read_journal(storage) == mirror.path.read_bytes() == written
        mirror.close()
        assert len((storage / "journal").names()) <= len(written).bit_length() + 1


def test_a_driver_that_was_taken_for_dead_can_change_nothing(tmp_path):
    old, storage = open_mirror(tmp_path, "old")
    old.append(0, b"one\n")
    old.flush()
    new, _ = open_mirror(tmp_path, "new")
    deleted = []
    old.append(4, b"stale\n")
    old.once_durable(lambda: deleted.append("a checkpoint"))
    with pytest.raises(OSError, match="taken over"):
        old.flush()
    (storage / "journal" / "1-0").write(b"a write that was already on its way\n")
    new.append(4, b"two\n")
    new.close()
    assert (read_journal(storage), old.path.read_bytes(), deleted) == (b"one\ntwo\n", b"one\n", [])


def test_a_lease_that_is_being_renewed_is_refused(tmp_path):
    holder, done = Lease(StoragePath.of(tmp_path), "first"), threading.Event()
    holder.acquire(print, is_new=True)

    def renew():
        while not done.wait(0.05):
            holder.keep()

    thread = threading.Thread(target=renew)
    thread.start()
    try:
        with pytest.raises(InputError, match="already running"):
            Lease(StoragePath.of(tmp_path), "second").acquire(print)
    finally:
        done.set()
        thread.join()


def test_a_node_that_sees_other_files_fails_the_probe(tmp_path):
    probe = NodeProbe.create(StoragePath.of(tmp_path / "mount"))
    probe.check()
    (tmp_path / "mount").rename(tmp_path / "only the head's")
    with pytest.raises(OSError, match="every node can read and write"):
        probe.check()


@pytest.mark.parametrize(
    "location",
    ["s3://key:secret@bucket/x", "s3://bucket/x?secret_key=s", "abfs://bucket/x?sv=1;sig=s"],
)
def test_a_storage_with_a_credential_is_refused_without_showing_it(location):
    with pytest.raises(InputError, match="holds a credential") as refusal:
        load_spec(QUICK, {"storage": location})
    assert "bucket" not in str(refusal.value)
    with pytest.raises(InputError, match="holds a credential") as refusal:
        split_stored(location)
    assert "bucket" not in str(refusal.value)


CLAIMS = st.builds(Claim, st.integers(1, 9), st.integers(1, 4), st.sampled_from([0, 0.25, 0.5, 1]))


@given(st.lists(CLAIMS, min_size=1, max_size=5), st.integers(4, 16), st.integers(1, 3))
def test_shares_fit_waste_nothing_and_starve_no_sweep(claims, cpus, gpus):
    claims, served = {str(i): claim for i, claim in enumerate(claims)}, set()
    for turn in range(len(claims)):
        granted = divide(claims, cpus, gpus, turn * TURN_SECONDS)
        free_cpus = cpus - sum(granted[name] * c.cpus for name, c in claims.items())
        free_gpus = gpus - sum(granted[name] * c.gpus for name, c in claims.items())
        assert min(free_cpus, free_gpus) >= 0
        for name, claim in claims.items():
            assert (
                granted[name] == claim.workers or claim.cpus > free_cpus or claim.gpus > free_gpus
            )
        served |= {name for name in claims if granted[name]}
    assert served == set(claims)
