"""Checkpoints and outages, on a real S3 server."""

import threading

import pytest

from sweeps.store import lease as leases
from sweeps.store.lease import Lease
from sweeps.store.mirror import Mirror, read_journal
from tests.helpers.stack import free_ports
from tests.helpers.training import job_of
from trainables import remote, storage
from trainables.storage import StoragePath
from trainables.worker import StorageError, run_job

MEMBERS = [{"epochs": 2, "n2": 2, "n3": 0, "alpha": 0.001 * (1 + n)} for n in range(12)]


def test_a_pack_is_stored_at_once_before_it_is_done(s3, digits):
    s3.delay, folder = 0.1, s3.path("pack")
    *_, paused = run_job(job_of("supervised", *MEMBERS, until=1), digits, folder)
    assert {p.state for p in paused} == {"paused"}
    assert set(folder.names()) == {f"{n}.safetensors" for n in range(12)}
    assert s3.most_at_once > 1
    s3.reset()
    reports = run_job(job_of("supervised", *MEMBERS), digits, folder)
    assert [(p.trial, list(p.curve)) for p in next(reports)] == [(n, [1]) for n in range(12)]
    next(report for report in reports if report[0].state == "done")
    assert all(b"model/" in (folder / f"{n}.safetensors").read() for n in range(12))


def test_no_member_is_done_if_one_checkpoint_cannot_be_written(digits, tmp_path):
    reports = run_job(job_of("supervised", *MEMBERS), digits, StoragePath(tmp_path.as_uri()))
    states = {next(reports)[0].state}
    (tmp_path / "7.safetensors/in the way").mkdir(parents=True)
    with pytest.raises(StorageError):
        states.update(report[0].state for report in reports)
    assert states == {"running"}


def test_deletes_renew_the_lease_and_let_the_journal_pass(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.0)
    folder, flushed = s3.path("deletes"), threading.Event()
    for number in range(100):
        s3.put(f"deletes/checkpoints/{number}", b"x")
    (lease := Lease(folder, "head")).acquire(print, is_new=True)
    mirror = Mirror(tmp_path / "journal.log", folder, lease)
    mirror.append(0, b"pruned\n")
    for number in range(100):
        mirror.once_durable((folder / f"checkpoints/{number}").delete)
    waited = []
    mirror.once_durable(lambda: waited.append(flushed.wait(30)))
    mirror.flush()
    flushed.set()
    mirror.close()
    assert (waited, read_journal(folder)) == ([True], b"pruned\n")
    assert (folder / "checkpoints").names() == []
    deletes = [n for n, (method, _) in enumerate(s3.requests) if method == "DELETE"]
    between = s3.requests[deletes[0] : deletes[-1]]
    assert any(method == "PUT" and "/lease.json" in target for method, target in between)


def test_a_transfer_that_outlasts_the_patience_is_still_tried_again(s3, monkeypatch):
    (path := s3.path("long") / "file").write(b"content")
    monkeypatch.setattr(storage, "PATIENCE_SECONDS", 0.1)
    s3.delay, attempts = 0.2, []

    def read(file):
        attempts.append(file.read())
        if len(attempts) == 1:
            raise ConnectionResetError
        return attempts[-1]

    assert path.read_with(read) == b"content"


@pytest.mark.slow
def test_an_outage_is_waited_out(s3):
    (path := s3.path("outage") / "file").write(b"old")
    s3.is_down = True
    threading.Timer(10, s3.reset).start()  # That is longer than Arrow's own retries.
    path.write(b"new")
    assert path.read() == b"new"


def test_google_storage_gives_up_as_soon_as_s3_unless_its_uri_says_otherwise():
    uri = f"gs://anonymous@bucket/x?scheme=http&endpoint_override=127.0.0.1:{free_ports(1)[0]}"

    def limit(uri):
        _, (options,) = remote.open_uri(uri)[0].__reduce__()
        return options["retry_time_limit"].total_seconds()

    assert (limit(uri), limit(f"{uri}&retry_limit_seconds=1")) == (10, 1)
    with pytest.raises(OSError, match=r"(?i)retry policy exhausted"):
        StoragePath(f"{uri}&retry_limit_seconds=0.1").exists()


def test_files_written_at_once_each_hold_their_own_content(s3):
    folder = s3.path("crowd")

    def content(number, round_):
        return bytes([number, round_]) * (2000 * (1 + number))

    for round_ in range(4):
        folder.each(lambda n, r=round_: (folder / str(n)).write(content(n, r)), range(32))
        stored = folder.each(lambda number: (folder / str(number)).read(), range(32))
        assert list(stored) == [content(number, round_) for number in range(32)]
