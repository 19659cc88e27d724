"""Decoding in shards, from and into a real S3 server."""

import json
import os
import pickle
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from sweeps.execution import decoding
from tests.helpers import samples
from tests.helpers.stack import RayCluster
from tests.helpers.sweeps import COMMAND, semisweep, wait_until
from trainables.data import audio, lookup, pieces, sharding
from trainables.data.cache import Cache
from trainables.data.load import load_dataset
from trainables.data.settings import DataSettings
from trainables.data.sharding import Sharing
from trainables.errors import InputError
from trainables.worker_context import NodeProbe, WorkerContext

CLIPS = {f"{text}/{n}.wav": samples.encoded(clip) for n, (text, clip) in enumerate(samples.clips())}
PICTURES = {f"{name}/{n}.png": samples.png(p) for n, (name, p) in enumerate(samples.pictures())}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_ITEMS", 8)
    monkeypatch.setattr(sharding, "FEW_ITEMS", 4)
    monkeypatch.setattr(sharding, "_SAMPLED", 2)
    monkeypatch.setattr("trainables.data.cache._CLOCK_SECONDS", -60)


@pytest.fixture
def place(s3, tmp_path):
    """Give a test its own data and storage in the store. Each machine has its own cache."""
    name = tmp_path.name

    def put(files):
        for path, content in files.items():
            s3.put(f"{name}/data/{path}", content)
            (tmp_path / "data" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "data" / path).write_bytes(content)

    def load(machine="head", source="", workers=in_this_process, **options):
        s3.reset()
        settings = DataSettings(source=f"{s3.path(name)}/data{source}", task="classify")
        sharing = Sharing(shared, workers) if workers != "no storage" else None
        return load_dataset(settings, Cache(tmp_path / machine), sharing=sharing, **options)

    def local(source="", **options):
        settings = DataSettings(source=f"{tmp_path}/data{source}", task="classify")
        return load_dataset(settings, Cache(tmp_path / "local"), **options)

    shared = s3.path(f"{name}/sweeps") / "decoded"
    return SimpleNamespace(
        name=name, put=put, load=load, local=local, reads=partial(reads, s3), shared=shared
    )


def reads(s3):
    return sum(m == "GET" and t.endswith((".wav", ".png")) and "?" not in t for m, t in s3.requests)


def in_this_process(shards, missing, total, title):
    decode = decoding._start(pickle.loads(pickle.dumps(shards)), None)
    for piece in missing:
        decode(pickle.loads(pickle.dumps(piece)))


def content(data):
    values = data.inputs[np.arange(len(data.inputs))].tobytes()
    return values, data.preprocessing, data.test.rows.tolist(), data.examples["example"].to_pylist()


@pytest.mark.parametrize("files", [CLIPS, PICTURES], ids=["clips", "pictures"])
def test_files_are_read_once_for_every_sweep_and_machine(s3, place, files, tmp_path):
    place.put(files)
    first = place.load()
    assert content(first) == content(place.local())
    assert len(files) <= place.reads() <= len(files) + 4  # Two samples are read as well.
    for machine, workers in (("head", in_this_process), ("new", in_this_process), ("laptop", None)):
        again = place.load(machine, workers=workers)
        assert (content(again), again.fingerprint) == (content(first), first.fingerprint)
        assert (place.reads(), s3.count()["PUT"]) == (0, 0)

    probe, own = NodeProbe.create(place.shared / "probe"), s3.path(f"{place.name}/sweeps/id")
    context = WorkerContext({None: first}, probe, (), lambda: tmp_path / "node", shared_cache=own)
    context = replace(context, shards=place.shared)
    context.fill_shared_cache()
    with context.received() as datasets:
        assert datasets[None].inputs.paths[0].is_relative_to(tmp_path / "node")
        assert (content(datasets[None]), own.names()) == (content(first), [])


@pytest.mark.parametrize("workers", [in_this_process, "no storage"], ids=["cluster", "alone"])
def test_bad_clips_are_all_named_and_only_they_are_decoded_again(place, workers):
    bad = dict.fromkeys(list(CLIPS)[::5], b"not a clip")
    place.put(CLIPS | bad)
    with pytest.raises(InputError, match=r"(?s)ab/0\.wav: the clip can't.*9 unreadable clips"):
        place.load(workers=workers)
    place.put({name: CLIPS[name] for name in bad})
    assert content(place.load(workers=workers)) == content(place.local())
    assert place.reads() <= len(bad) + 4


def test_a_file_in_a_new_folder_is_the_only_one_decoded(place):
    files = {f"first/{name}": content for name, content in CLIPS.items()}
    for more in ({}, {"second/ab/new.wav": samples.encoded(next(samples.clips(seed=1))[1])}):
        rows = [f"{name},{name.split('/')[1]}" for name in files | more]
        place.put((more or files) | {"list.csv": "\n".join(["audio,label", *rows]).encode()})
        place.load(source="/list.csv")
    assert 1 <= place.reads() <= 1 + 4


def test_no_worker_is_called_for_one_new_local_file(place):
    calls = []

    def workers(*arguments):
        calls.append(in_this_process(*arguments))

    place.put(CLIPS)
    place.local(sharing=Sharing(place.shared, workers))
    place.put({"ab/new.wav": samples.encoded(next(samples.clips(seed=1))[1])})
    found = place.local(sharing=Sharing(place.shared, workers))
    assert (len(calls), sum(found.sizes().values())) == (1, len(CLIPS) + 1)


def test_a_stop_loses_only_the_piece_in_hand(place, monkeypatch):
    place.put(CLIPS)
    calls, decode = [], audio.decode

    def stopping(*given):
        calls.append(1)
        if len(calls) == 30:
            raise KeyboardInterrupt
        return decode(*given)

    monkeypatch.setattr(audio, "decode", stopping)
    monkeypatch.setattr(sharding, "FEW_ITEMS", 100)
    with pytest.raises(KeyboardInterrupt):
        place.local()
    calls.clear()
    resumed = place.local()
    assert len(calls) == len(CLIPS) - 24
    calls.extend([1] * 30)
    assert content(resumed) == content(place.load())


def test_a_file_replaced_at_once_by_one_of_its_size_is_noticed(place, monkeypatch):
    monkeypatch.setattr("trainables.data.cache._CLOCK_SECONDS", 60)
    place.put(CLIPS)
    before, name = place.load(), "ab/0.wav"
    place.put({name: CLIPS[name][:44] + CLIPS[name][44:][::-1]})
    after = place.load()
    assert content(after) == content(place.local()) != content(before)
    assert after.fingerprint != before.fingerprint


def test_a_fingerprint_holds_wherever_the_files_are(place):
    place.put(PICTURES)
    remote, local = place.load().fingerprint, place.local().fingerprint
    assert place.load(expected=local).fingerprint == local
    assert place.local(expected=remote).fingerprint == remote
    place.put(PICTURES)  # The files' times change, and nothing else.
    assert place.load("new").fingerprint == remote
    place.put({"blob/21.png": PICTURES["blob/22.png"] + b" "})
    assert place.load(expected=local).fingerprint not in (local, remote)


def test_a_sweep_that_hashed_its_files_end_to_end_keeps_its_fingerprint(place):
    pixels = {f"{'ab'[n % 2]}/{n}.pgm": b"P5 8 8 255\n" + bytes([n] * 64) for n in range(40)}
    place.put(pixels)
    stored = "3e5b3639c94bfeb81cae3c132dfed9e1"  # Sweeps of format 4 recorded this.
    assert place.local().fingerprint == stored
    assert place.load(expected=stored).fingerprint == stored


def test_the_form_suits_every_image_though_a_sample_is_grey(place):
    place.put(PICTURES | {"down/99.png": samples.png(np.full((16, 16, 3), (9, 0, 0), np.uint8))})
    assert place.load().input_shape == (3, 16, 16)


@pytest.mark.parametrize("harm", ["cleared", "missing", "cut", "changed"])
def test_shared_data_that_is_lost_or_damaged_is_decoded_again(place, harm, tmp_path):
    place.put(CLIPS)
    expected = content(place.load())
    shard = place.shared / next(name for name in place.shared.names() if "shards/" in name)
    stored = shard.read()
    {
        "cleared": place.shared.delete_folder,
        "missing": shard.delete,
        "cut": partial(shard.write, stored[:100]),
        "changed": partial(shard.write, stored[:500] + b"changed" + stored[507:]),
    }[harm]()
    if harm in ("cut", "changed"):
        with pytest.raises(OSError, match="damaged"):
            place.load("new")
    assert content(place.load("new")) == expected


@pytest.mark.parametrize("whole", [False, True], ids=["paths", "uris"])
def test_a_manifest_is_looked_up_by_listing_and_a_recording_is_read_once(
    s3, place, monkeypatch, whole
):
    monkeypatch.setattr(lookup, "MANY_FILES", 10)
    noise = np.random.default_rng(0).normal(0, 0.1, (10, samples.RATE))
    files = {f"long ones/{n}.wav": samples.encoded(each) for n, each in enumerate(noise)}
    rows = [f"{name},{n / 4},0.25,{'ab'[n % 2]}" for n in range(4) for name in files]
    start = f"{s3.path(place.name)}/data/" * whole
    listed = [start + row.replace(" ", "%20" if whole else " ") for row in rows]
    for name, lines in (("here.csv", rows), ("list.csv", listed)):
        files[name] = "\n".join(["audio,offset,duration,label", *lines]).encode()
    place.put(files)
    assert content(place.load(source="/list.csv")) == content(place.local("/here.csv"))
    place.load(source="/list.csv")
    assert s3.count(".wav").total() <= 1  # That one finds the folder that paths start from.
    place.put({"list.csv": files["list.csv"].replace(b"/7.wav", b"/gone.wav")})
    with pytest.raises(InputError, match=r"row 9: no such file"):
        place.load(source="/list.csv")


def test_data_with_no_room_is_refused_before_it_is_decoded(place, monkeypatch):
    place.put(CLIPS)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match=r"/data: needs at least .* GB in .*head"):
        place.load()
    assert place.shared.names() == []


@pytest.mark.slow
def test_workers_decode_through_a_stop_and_a_kill_and_sweeps_share_the_result(
    s3, tmp_path, monkeypatch
):
    from benchmarks.storage.decoding import upload

    storage, spec = s3.path("cluster/sweeps"), tmp_path / "spec.yaml"
    given = {"method": "supervised", "model": {"name": "cnn"}, "storage": str(storage)}
    given["data"] = {"source": upload(s3, "cluster/data", 5120, "images")}
    given["params"] = {"epochs": 1, "n2": 2, "n3": 0}
    given["search"] = {"trials": 1, "confirm": False, "baselines": []}
    spec.write_text(json.dumps(given))

    def stored():
        return s3.count("/shards/")["PUT"]

    def succeeds(*arguments):
        result = semisweep(*arguments, "--address", cluster.address)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    with RayCluster(tmp_path / "ray", s3.variables) as cluster:
        monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
        cluster.add_node("node", num_cpus=1)
        s3.delay = 0.05
        command = [*COMMAND, "run", spec, "--out", tmp_path / "stopped"]
        variables = os.environ | {"RAY_ADDRESS": cluster.gcs_address, "RAY_AUTH_MODE": "token"}
        with subprocess.Popen(command, env=variables) as driver:
            wait_until(lambda: stored() >= 2, 200)
            driver.terminate()
        assert driver.returncode == 130
        wait_until(lambda: not cluster.processes("ray::_Worker"))
        before = stored()
        with subprocess.Popen([*COMMAND, "submit", spec, "--address", cluster.address]):
            wait_until(lambda: stored() > before, 200)
            cluster.processes("ray::_Worker")[0].kill()
        s3.delay = 0
        log = succeeds("logs", "-f", "spec")
        assert "A worker was lost" in log and "Finished" in log
        assert "cluster/data (" not in log  # The head says that if it has any left to decode.
        assert 10 <= stored() <= 12 and reads(s3) < 5120 + 2 * 512 + 200
        [first] = {name.partition("/")[0] for name in storage.names()} - {"decoded"}

        s3.reset()
        second = succeeds("submit", spec).strip()
        assert "Finished" in succeeds("logs", "-f", second)
        assert (reads(s3), s3.count("/decoded/")["PUT"]) == (0, 0)
        succeeds("delete", first)
        for machine in ("head", "node"):
            shutil.rmtree(cluster.folder / machine / "cache")
        succeeds("resume", second, "--trials", 2)
        assert "2 complete" in succeeds("logs", "-f", second)
        assert not reads(s3)
