import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import sweeps
from dashboards.text import describe_plan
from tests.helpers import samples
from trainables.data import decoding, images
from trainables.data.media import Item
from trainables.errors import InputError
from trainables.tasks.augment import image_view

NAMES, PIXELS = zip(*samples.pictures(), strict=True)
LABELS = [samples.SHAPES.index(name) for name in NAMES]


def everything(data):
    return data.inputs[np.arange(len(data.inputs))]


@pytest.fixture
def folder(tmp_path):
    return samples.picture_folder(tmp_path / "shapes")


def as_parquet(folder):
    path = folder.parent / "shapes.parquet"
    return samples.hugging_face(
        path, "image", map(samples.png, PIXELS), samples.SHAPES, label=LABELS
    )


def as_shards(folder):
    (folder.parent / "shards").mkdir()
    for index, part in enumerate((slice(25), slice(25, None))):
        path = folder.parent / f"shards/{index}.parquet"
        samples.hugging_face(path, "img", map(samples.png, PIXELS[part]), label=NAMES[part])
    return folder.parent / "shards"


def as_npz(folder, images):
    np.savez(folder.parent / "shapes.npz", x=images, y=np.array(NAMES))
    return folder.parent / "shapes.npz"


def as_manifest(folder):
    rows = [f"{name}\\{index:02}.png;{name}" for index, name in enumerate(NAMES)]
    (folder / "list.csv").write_text("\n".join(["File;Label", *rows]))
    return folder / "list.csv"


def with_metadata(folder):
    rows = [f"day{index % 2}/{index:02}.png,{name}" for index, name in enumerate(NAMES)]
    (days := folder.parent / "days").mkdir()
    (days / "metadata.csv").write_text("\n".join(["file_name,label", *rows[::-1]]))
    for row, pixels in zip(rows, PIXELS, strict=True):
        (path := days / row.partition(",")[0]).parent.mkdir(exist_ok=True)
        path.write_bytes(samples.png(pixels))
    return days


def beside_its_images(folder):
    rows = [f"{name}/{index:02}.png,north,{name}" for index, name in enumerate(NAMES)]
    (folder.parent / "train.csv").write_text("\n".join(["img,site,label", *rows]))
    return folder.parent / "train.csv"


def with_litter(folder):
    for name in ("blob/._03.png", ".DS_Store", "down/Thumbs.db", "README.md"):
        (folder / name).write_text("litter")
    (folder / "across/00.png").rename(folder / "across/00.PNG")
    return folder


LAYOUTS = {
    "folder": lambda folder: folder,
    "littered-folder": with_litter,
    "uri": lambda folder: folder.as_uri(),
    "parquet": as_parquet,
    "shards": as_shards,
    "manifest": as_manifest,
    "manifest-in-the-folder": lambda folder: as_manifest(folder).parent,
    "manifest-beside-the-folder": beside_its_images,
    "npz": lambda folder: as_npz(folder, np.stack(PIXELS)),
    "npz-float-channels-first": lambda folder: as_npz(folder, np.stack(PIXELS)[:, None] / 255),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pixels_and_labels(load_data, folder, layout):
    data = load_data(LAYOUTS[layout](folder))
    assert (data.kind, data.input_shape, data.classes, data.notes) == (
        "image",
        (1, 16, 16),
        samples.SHAPES,
        (),
    )
    assert np.array_equal(everything(data)[:, 0], PIXELS)
    assert np.array_equal(data.test.labels, np.array(LABELS)[data.test.rows])


def test_unlabelled_images_join_the_pool_at_the_sources_size(load_data, folder, tmp_path):
    (tmp_path / "more/deep").mkdir(parents=True)
    Image.new("RGB", (50, 31), (90, 90, 90)).save(tmp_path / "more/deep/a.jpg")
    (tmp_path / "more/b.heic").write_text("?")
    (folder / "loose.png").write_bytes(samples.png(255 - PIXELS[0]))
    data = load_data(folder, unlabeled=tmp_path / "more")
    assert data.unlabeled.tolist() == [60, 61]
    assert (data.inputs[np.array([61])] == 90).all()
    assert "passed over 1 other file(s), such as 'b.heic'" in data.warnings[0]


def test_one_colour_image_makes_the_set_colour(load_data, folder):
    Image.new("RGB", (200, 120), (255, 0, 0)).save(folder / "down/59.png")
    data = load_data(folder)
    assert data.input_shape == (3, 16, 16)
    assert everything(data)[59, :, 0, 0].tolist() == [255, 0, 0]
    assert load_data(folder, image_size=24).input_shape == (3, 24, 24)


def decoded(image, **options):
    return images.decode(
        Item(samples.png(image, **options)), {"shape": [1, 16, 16], "white": 65535}
    )[0, 0]


def test_rotation_transparency_and_depth():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    assert np.array_equal(decoded(np.rot90(PIXELS[0]).copy(), exif=exif), PIXELS[0])
    assert np.array_equal(decoded(PIXELS[0].astype(np.uint16) * 257), PIXELS[0])
    assert (decoded(Image.new("RGBA", (16, 16), (0, 0, 0, 0))) == 255).all()
    assert np.array_equal(decoded(Image.fromarray(PIXELS[0]).convert("RGBA")), PIXELS[0])


@pytest.mark.parametrize("damage", [b"", b"not an image", samples.png(PIXELS[0])[:90]])
def test_a_corrupt_image_is_named(load_data, folder, tmp_path, damage):
    (folder / "blob/21.png").write_bytes(damage)
    with pytest.raises(InputError, match=r"shapes/blob/21\.png: the image can't be read"):
        load_data(folder)
    contents = [damage if row == 4 else samples.png(p) for row, p in enumerate(PIXELS)]
    with pytest.raises(InputError, match=r"bad\.parquet, row 5: the image can't be read"):
        load_data(samples.hugging_face(tmp_path / "bad.parquet", "image", contents, label=NAMES))
    assert not list((tmp_path / "cache").glob("*/values"))


def test_decoding_on_threads_keeps_the_order(load_data, folder, tmp_path, monkeypatch):
    expected = everything(load_data(folder))
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(decoding, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(decoding, "_ITEMS_AT_ONCE", 7)
    np.testing.assert_array_equal(everything(load_data(folder)), expected)
    for name in ("blob/23.png", "blob/24.png"):
        (folder / name).write_bytes(b"")
    with pytest.raises(InputError, match=r"blob/23\.png: the image can't be read"):
        load_data(folder)


@pytest.mark.parametrize(
    "splits", [("train", "test"), ("training_set", "test_set"), ("a", "b"), ("a",)]
)
def test_folders_of_splits_are_not_taken_for_classes(load_data, tmp_path, splits):
    for seed, split in enumerate(splits):
        samples.picture_folder(tmp_path / "set" / split, seed)
    with pytest.raises(InputError, match=r"look like splits, not classes.* data\.class_folder"):
        load_data(tmp_path / "set")
    assert load_data(tmp_path / "set", class_folder="parent").classes == samples.SHAPES


def test_metadata_gives_the_labels_and_no_other_list_is_passed_over(load_data, folder):
    days = with_metadata(folder)
    data = load_data(days)
    expected = {pixels.tobytes(): label for pixels, label in zip(PIXELS, LABELS, strict=True)}
    assert [expected[row.tobytes()] for row in data.inputs[data.test.rows]] == list(
        data.test.labels
    )
    (days / "metadata.csv").rename(days / "labels.csv")
    with pytest.raises(InputError, match=r"'labels\.csv' lists these files"):
        load_data(days)
    assert load_data(days, class_folder="top").classes == ("day0", "day1")


def test_a_table_becomes_a_manifest_once_its_files_arrive(load_data, folder, tmp_path):
    manifest, away = beside_its_images(folder), tmp_path / "far/away/shapes"
    away.parent.mkdir(parents=True)
    folder.rename(away)
    assert "is read as a table" in load_data(manifest).warnings[0]
    assert load_data(manifest, media_folder="far/away/shapes").kind == "image"
    shutil.copytree(away, folder)
    assert load_data(manifest).kind == "image"
    shutil.copytree(away, tmp_path / "others")
    with pytest.raises(InputError, match=r"'others' or 'shapes'\. Set data\.media_folder"):
        load_data(manifest)


@pytest.mark.parametrize(("scale", "shift"), [(1e-5, 0), (1e-3, -5), (1, 30_000)])
def test_float_images_are_scaled_by_the_sets_range(load_data, tmp_path, scale, shift):
    for index, (name, pixels) in enumerate(zip(NAMES, PIXELS, strict=True)):
        (tmp_path / "set" / name).mkdir(parents=True, exist_ok=True)
        values = (pixels.astype(np.float32) * scale + shift).astype(np.float32)
        values[0, 0] = 1e9 if index == 59 else values[0, 0]
        Image.fromarray(values).save(tmp_path / "set" / name / f"{index:02}.tif")
    found = everything(load_data(tmp_path / "set"))[:59]
    assert np.corrcoef(found.ravel(), np.ravel(PIXELS[:59]))[0, 1] > 0.999
    with pytest.raises(InputError, match="Scale pixels"):
        load_data(as_npz(tmp_path / "set", np.stack(PIXELS) * 1e-5))


def test_many_unreadable_or_missing_files_are_reported_at_once(load_data, folder):
    manifest = as_manifest(folder)
    for index in range(20, 30):  # Some fail when they are opened, and some only when decoded.
        (folder / f"blob/{index}.png").write_bytes(samples.png(PIXELS[0])[: 90 * (index % 2)])
    with pytest.raises(
        InputError, match=r"(?s)20\.png.*21\.png.*\n10 unreadable images in all, 2 of"
    ):
        load_data(folder)
    for index in range(3):
        (folder / f"across/0{index}.png").unlink()
    with pytest.raises(InputError, match=r"(?s)row 2: .*row 4: .*\n3 missing files in all\."):
        load_data(manifest)


def test_an_npz_runs_no_code(load_data, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.array([{}, {}], dtype=object))
    with pytest.raises(InputError, match=r"not an \.npz of plain arrays"):
        load_data(tmp_path / "x.npz")


def test_images_are_decoded_once_for_each_content_and_size(
    load_data, folder, tmp_path, monkeypatch
):
    first, calls, decode = load_data(folder), [], images._pixels
    monkeypatch.setattr(images, "_pixels", lambda *given: calls.append(1) or decode(*given))
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert load_data(moved).fingerprint == first.fingerprint
    assert load_data(folder, seed=1).fingerprint != first.fingerprint
    assert not calls
    (folder / "blob/21.png").write_bytes(samples.png(PIXELS[0]))
    assert load_data(folder).fingerprint != first.fingerprint
    assert len(calls) == 60
    assert len(pickle.dumps(first.inputs)) < 1000


def test_statistics_come_from_training_images(load_data, folder):
    data = load_data(folder)
    training = np.stack(PIXELS)[data.labeled.rows]
    assert data.preprocessing["mean"] == pytest.approx([training.mean()])
    assert data.preprocessing["scale"] == pytest.approx([training.std()])


def test_views_mirror_only_when_asked():
    torch.manual_seed(0)
    ramp = torch.linspace(-1, 1, 16).expand(200, 1, 16, 16)
    torch.testing.assert_close(image_view(ramp, 1e-9, flip=False), ramp, atol=1e-5, rtol=0)
    for flip, fraction in ((False, 0), (True, 0.5)):
        views = image_view(ramp, 1.0, flip)
        mirrored = views[..., :4].mean((1, 2, 3)) > views[..., -4:].mean((1, 2, 3))
        assert mirrored.float().mean() == pytest.approx(fraction, abs=0.1 * flip)


def test_tiff_opens_in_a_new_process(tmp_path):
    """Saving one first would load the plugin whose absence sends Pillow to others."""
    for index, (name, pixels) in enumerate(samples.pictures(12, 32)):
        (tmp_path / "tiffs" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert("RGB").save(tmp_path / "tiffs" / name / f"{index}.tif")
    command = [sys.executable, "-m", "sweeps", "init", tmp_path / "tiffs", "--set", "model=cnn"]
    assert "32x32 colour" in subprocess.run(command, capture_output=True, text=True).stdout


def test_ten_bit_and_turned_images_keep_their_range_and_shape(load_data, folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    for path, pixels in zip(sorted(folder.glob("*/*.png")), PIXELS, strict=True):
        path.write_bytes(samples.png(np.rot90(pixels[:, :10]).astype(np.uint16) * 4, exif=exif))
    data = load_data(folder)
    assert np.abs(everything(data)[:, 0].astype(int) - np.stack(PIXELS)[..., :10]).max() <= 1


def test_an_npzs_scale_is_never_fitted_to_the_file(load_data, folder):
    floats = np.stack(PIXELS) / 255
    floats[0, 0, 0] = 1.02
    assert np.array_equal(everything(load_data(as_npz(folder, floats)))[1:, 0], PIXELS[1:])
    with pytest.raises(InputError, match="Scale pixels"):
        load_data(as_npz(folder, floats * 6 - 3))


def test_no_file_is_both_trained_on_and_scored(load_data, folder):
    manifest = as_manifest(folder)
    copy = shutil.copy(manifest, folder / "all.csv")
    with pytest.raises(InputError, match=r"all\.csv, row \d+: is the same file as .*list\.csv"):
        load_data(manifest, test=copy)
    data = load_data(manifest, unlabeled=copy)
    assert (data.unlabeled - 60).tolist() == data.labeled.rows.tolist()
    with pytest.raises(InputError, match=r"is part of data\.source too"):
        load_data(folder, test=folder / "blob")


def test_shards_keep_their_own_class_names_and_splits_are_not_merged(load_data, tmp_path):
    (tmp_path / "set").mkdir()
    for shard, names in (("train-0", samples.SHAPES), ("train-1", samples.SHAPES[::-1])):
        labels = [names.index(name) for name in NAMES]
        path = tmp_path / f"set/{shard}.parquet"
        samples.hugging_face(path, "image", map(samples.png, PIXELS), names, label=labels)
    data = load_data(tmp_path / "set")
    assert np.array_equal(data.labeled.labels, np.array(LABELS * 2)[data.labeled.rows])
    path.rename(tmp_path / "set/test-0.parquet")
    with pytest.raises(InputError, match=r"are split \(test, train\)"):
        load_data(tmp_path / "set")


def test_check_states_the_disk_that_decoded_images_take(folder):
    spec = {"method": "supervised", "data": {"source": str(folder)}, "search": {"trials": 1}}
    plan = sweeps.check(spec | {"model": {"name": "cnn"}})
    assert plan.disk_bytes == 60 * 16 * 16
    assert any(line.startswith("Disk: 1 MB") for line in describe_plan(plan.model_dump()))
