"""Tables as people save them give the clean file's data, or a message that names the cause."""

import gzip
import io
import shutil

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.helpers import samples
from trainables.data import delimited, features
from trainables.data.cache import Cache
from trainables.data.load import load_dataset
from trainables.data.settings import DataSettings
from trainables.errors import InputError

RNG = np.random.default_rng(0)
HEADER = ["width", "income", "colour", "Kind"]
ROWS = [
    [f"{RNG.normal():.2f}", f"{RNG.integers(500, 9000)}.5", ["red", "green", "blue"][i % 3], kind]
    for i, kind in enumerate(["cat", "dog"] * 30 + [""] * 10)
]


def text(rows=ROWS, header=HEADER, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in [header, *rows])


def changed(row, column, cell):
    return [
        [cell if (r, c) == (row, column) else x for c, x in enumerate(cells)]
        for r, cells in enumerate(ROWS)
    ]


def mapped(column, change):
    return [[change(x) if c == column else x for c, x in enumerate(cells)] for cells in ROWS]


def with_column(name, cell):
    return text([[cell(i, row), *row] for i, row in enumerate(ROWS)], [name, *HEADER])


@pytest.fixture
def load(tmp_path, load_data):
    def load(content, name="pets.csv", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_data(tmp_path / name, **{"target": "Kind"} | settings)

    return load


def test_a_clean_table_is_encoded_from_its_training_rows(load):
    data = load(text())
    assert data.sizes() == {"labeled": 36, "unlabeled": 10, "validation": 12, "test": 12}
    assert data.classes == ("cat", "dog")
    assert [data.classes[n] for n in data.test.labels] == [ROWS[row][3] for row in data.test.rows]
    training = np.concatenate([data.labeled.rows, data.unlabeled])
    widths = np.array([float(row[0]) for row in ROWS])
    expected = (widths - widths[training].mean()) / widths[training].std()
    np.testing.assert_allclose(data.inputs[:, 0], expected, rtol=1e-5)
    colours = data.preprocessing["columns"][2]["categories"]
    assert [colours[i] for i in data.inputs[:, 2:].argmax(1)] == [row[2] for row in ROWS]


SAME = {
    "bom": "\ufeff" + text(),
    "crlf": text(end="\r\n"),
    "tabs": text(separator="\t"),
    "semicolons-decimal-commas": text(separator=";").replace(".", ","),
    "spaces-after-commas": text(separator=", "),
    "quoted-after-spaces": text([[f'"{x}"' for x in row] for row in ROWS], separator=", "),
    "blank-rows": "\n" + text().replace("dog\n", "dog\n\n,,,\n  \n"),
    "title": "Pets we have met\n\n" + text(),
    "padded-title": "Pets,2026,,\n,,,\n" + text(),
    "totals": text([*ROWS, ["Total", "1e9", "", ""]]),
    "trailing-separator": text(end=",\n"),
    "header-case": text(header=["WIDTH", "Income ", "Colour", "kind"]),
    "category-case": text(changed(3, 2, "RED")),
    "exponents": text(mapped(0, lambda x: f"{float(x):E}")),
    "thousands-and-currency": text(mapped(1, lambda x: f'"${float(x):,}"')),
    "european-thousands": text(
        [
            [
                row[0].replace(".", ","),
                f"{float(row[1]):_}".replace(".", ",").replace("_", "."),
                *row[2:],
            ]
            for row in ROWS
        ],
        separator=";",
    ),
    "long-cell": with_column("id", lambda i, _: "x" * 200_000 * (i == 3)),
    "row-numbers": with_column("n", lambda i, _: str(i)),
    "pandas-index": with_column("", lambda i, _: str(i)),
    "file-names": with_column("picture", lambda i, row: f"{row[3]}/{i % 5}.jpg"),
    "unique-text": with_column("code", lambda i, row: f"{row[3]}-{i}"),
    "repeating-counter": with_column("case", lambda i, _: str(1000 + i // 2)),
    "class-id": with_column("kind_id", lambda i, _: str(i % 2)),
}


@pytest.mark.parametrize("form", SAME)
def test_gives_the_clean_files_data(load, form):
    assert load(SAME[form]).fingerprint == load(text()).fingerprint


def test_parquet_and_gzip_give_the_csvs_data(load):
    parquet = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(text().encode())), parquet)
    expected = load(text()).fingerprint
    assert load(parquet.getvalue().to_pybytes(), "pets.parquet").fingerprint == expected
    assert load(gzip.compress(text().encode()), "pets.csv.gz").fingerprint == expected


REFUSED = {
    "typo": (text(changed(4, 0, "1.o")), r"pets.csv, row 6: column 'width' .* '1.o'"),
    "typo-below-title": ("Title\n\n" + text(changed(4, 0, "x")), "row 8: column 'width'"),
    "infinity": (text(changed(4, 0, "inf")), "row 6: column 'width'"),
    "extra-cell": (
        text(changed(9, 0, "1,5")),
        "row 11: has 5 cells where the header, row 1, has 4",
    ),
    "ambiguous-comma": (
        text([[str(i % 7), f'"{i % 9 + 1},250"', *row[2:]] for i, row in enumerate(ROWS)]),
        "row 2: '1,250' .* Set data.decimal",
    ),
    "label-case": (text(changed(2, 3, "Cat")), "row 4: the target 'Cat' .* data.label_case"),
    "label-na": (text(mapped(3, lambda x: x or "NA")), "row 62: the target 'NA' .* data.no_label"),
    "minus-one": (text(mapped(3, {"cat": "1", "dog": "2", "": "-1"}.get)), "the target '-1'"),
    "stray-quotes": (
        text(mapped(2, lambda x: '"' + x if x == "red" else x)[:4] + ROWS[4:]),
        "row 2: a cell opens",
    ),
    "one-class": (text(mapped(3, lambda _: "cat")), "every label is 'cat'"),
    "no-labels": (text(mapped(3, lambda _: "")), "no row has a label"),
    "no-target": (text(header=[*HEADER[:3], "Kinds"]), "no column 'Kind'.* Did you mean 'Kinds'"),
    "twin-columns": (text(header=["a", "a", "b", "Kind"]), "2 columns are named 'a'"),
    "header-only": (text([]), "has no rows"),
    "empty": ("", "no table found"),
    "latin-1": (text(changed(0, 2, "grün")).encode("latin-1"), "not text in utf-8.* data.encoding"),
    "utf-16": (text().encode("utf-16"), "not text in utf-8.* data.encoding"),
    "utf-16-unmarked": (text().encode("utf-16-le"), "not text in utf-8.* data.encoding"),
    "huge-cell": (with_column("id", lambda i, _: "x" * 9_000_000 * (i == 3)), "row of over 4 MiB"),
    "headerless": (text(ROWS[1:], ROWS[0]), "row 1: looks like data.* data.header"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_is_refused_with_the_cause(load, form):
    content, message = REFUSED[form]
    with pytest.raises(InputError, match=message):
        load(content)


def test_the_options_that_messages_offer_settle_the_doubt(load):
    clean = load(text()).fingerprint
    assert load(REFUSED["label-case"][0], label_case="merge").fingerprint == clean
    assert load(REFUSED["label-na"][0], no_label=["NA"]).fingerprint == clean
    assert load(REFUSED["label-na"][0], no_label=[]).classes == ("cat", "dog", "NA")
    means = [
        load(REFUSED["ambiguous-comma"][0], decimal=mark).preprocessing["columns"][1]["mean"]
        for mark in ".,"
    ]
    assert means[0] == pytest.approx(1000 * means[1])


def test_missing_cells_are_filled_and_flagged(load):
    row = load(text()).labeled.rows[0]
    data = load(text(changed(row, 0, "")))
    assert data.inputs[row, :2].tolist() == [0, 1]
    assert data.inputs[:, 1].sum() == 1
    assert not load(text(changed(row, 2, ""))).inputs[row, 2:].any()


def test_test_rows_shape_no_statistic_or_vocabulary(load):
    clean = load(text())
    rows = [list(row) for row in ROWS]
    for row in (*clean.test.rows, *clean.validation.rows):
        rows[row][:3] = ["1e9", "", "mauve"]
    other = load(text(rows), copies="keep")
    assert other.preprocessing == clean.preprocessing
    assert np.array_equal(other.inputs[other.labeled.rows], clean.inputs[clean.labeled.rows])


def test_columns_can_be_ignored_kept_or_made_categorical(load):
    content = with_column("store_id", lambda i, _: str(i % 4))
    assert load(content).reading.columns[1].model_dump() == {
        "name": "store_id",
        "role": "left out",
        "detail": "named like an id",
    }
    assert load(content, ignore=["Colour"]).input_shape == (2,)
    assert load(content, keep=["store_id"]).input_shape == (6,)
    assert load(content, categorical=["store_id"]).input_shape == (9,)


def test_other_files_may_order_their_columns_otherwise(load, tmp_path):
    (tmp_path / "test.csv").write_text(text([row[::-1] for row in ROWS[:8]], HEADER[::-1]))
    (tmp_path / "more.csv").write_text(text([row[:3] for row in ROWS[:5]], HEADER[:3]))
    files = {"test": str(tmp_path / "test.csv"), "unlabeled": str(tmp_path / "more.csv")}
    data = load(text(), copies="keep", **files)
    assert data.sizes() == {"labeled": 48, "unlabeled": 15, "validation": 12, "test": 8}
    assert np.array_equal(data.inputs[data.test.rows], data.inputs[:8])
    assert data.notes[0].startswith("8 of 8 test rows have a copy")


def test_the_group_column_splits_and_is_no_feature(load):
    data = load(with_column("patient", lambda i, _: f"p{i // 7}"), group="Patient")
    assert data.input_shape == (5,)
    assert not set(data.test.rows // 7) & set(data.labeled.rows // 7)


def test_whole_numbers_match_however_another_file_writes_them(load, tmp_path):
    (tmp_path / "test.csv").write_text(with_column("z", lambda i, _: f"{i % 3}.0"))
    content, test = with_column("z", lambda i, _: str(i % 3)), str(tmp_path / "test.csv")
    data = load(content, categorical=["z"], test=test, copies="keep")
    assert np.array_equal(data.inputs[:70], data.inputs[70:])
    with pytest.raises(InputError, match=r"test\.csv, row 2: has the same data\.group as"):
        load(content, group="z", test=test)


def test_a_column_that_seldom_varies_is_neither_blown_up_nor_erased(load_data, tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(400)
    columns = {f"score{i}": rng.integers(101, size=400) for i in range(10)}
    columns |= {"rare": (rows % 50 == 0) * 3, "common": rows % 2, "Kind": ["cat", "dog"] * 200}
    pyarrow.csv.write_csv(pa.table(columns), tmp_path / "table.csv")
    inputs = load_data(tmp_path / "table.csv", target="Kind").inputs
    assert inputs[:, :10].std(0) == pytest.approx(np.ones(10), abs=0.1)
    assert np.ptp(inputs[:, 10:], axis=0) == pytest.approx([2, 2], abs=0.02)


def test_the_size_of_blocks_changes_nothing(load, tmp_path, monkeypatch):
    rows = [[w, f"${i}", "" if n % 7 else c, k] for n, (w, i, c, k) in enumerate(ROWS)]
    expected = load(text(rows)).fingerprint
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 128)
    monkeypatch.setattr(features, "_ROWS_AT_ONCE", 9)
    assert load(text(rows)).fingerprint == expected


def test_a_table_is_encoded_once_for_a_spec_and_its_stored_copy(load, tmp_path):
    given = load(text(), target="kind")
    stored = load(text(), validation=len(given.validation))
    assert len(list(tmp_path.glob("cache/*/inputs.npy"))) == 1
    shutil.rmtree(next(tmp_path.glob("cache/*/inputs.npy")).parent)
    assert load(text(), validation=len(given.validation)).fingerprint == stored.fingerprint


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "UTF-8-sig"])
def test_another_encoding_is_read_when_it_is_named(load, encoding):
    content = text(mapped(2, lambda x: x.replace("green", "grün")))
    data = load(content.encode(encoding), encoding=encoding)
    assert data.fingerprint == load(text()).fingerprint
    assert "grün" in data.preprocessing["columns"][2]["categories"]


def test_a_workbook_gives_the_csvs_data_and_its_sheet_must_be_clear(load):
    def saved(book):
        book.save(content := io.BytesIO())
        return content.getvalue()

    book = openpyxl.Workbook()
    typed = [[float(row[0]), float(row[1]), row[2], row[3] or None] for row in ROWS]
    for row in [["Pets"], [], HEADER, *typed[:5], [], *typed[5:], ["Total", 1e9]]:
        book.active.append(row)
    book.create_sheet("empty")
    assert load(saved(book), "pets.xlsx").fingerprint == load(text()).fingerprint
    book.create_sheet("notes").append(["a note"])
    with pytest.raises(InputError, match=r"data\.sheet should name a worksheet.* Sheet, notes"):
        load(saved(book), "pets.xlsx")
    book.active["A9"] = "wide"
    with pytest.raises(InputError, match="row 9: column 'width'"):
        book.active["B9"], book.active["D9"] = 1, "cat"
        load(saved(book), "pets.xlsx", sheet="Sheet")
    with pytest.raises(InputError, match="can't be read as a workbook"):
        load(text(), "pets.xlsx")


def test_a_table_without_a_header_loses_no_row_and_numbers_may_be_names(load):
    clean, content = load(text()).fingerprint, text(ROWS[1:], ROWS[0])
    assert load(content, header=False, target="column 4").fingerprint == clean
    assert load(text(header=["0", "1", "2", "3"]), target="3").fingerprint == clean
    assert load(text(header=["2020", "2021", "colour", "Kind"])).fingerprint == clean


def test_a_last_row_with_a_label_is_no_row_of_totals(load):
    rows = [[row[2], *row] for row in ROWS] + [["average", *ROWS[0][:1], "7", "red", "cat"]]
    assert len(load(text(rows, ["quality", *HEADER])).inputs) == 71
    assert "row 72: is left out, as a row of totals" in load(SAME["totals"]).notes[0]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_one_columns_decimal_commas_make_anothers_points_thousands(load, tmp_path, separator):
    amounts = [f"{1 + i % 9}.{101 + 7 * i}" for i in range(70)]
    rows = [[f'"{r[0].replace(".", ",")}"', a, *r[2:]] for r, a in zip(ROWS, amounts, strict=True)]
    (tmp_path / "test.csv").write_text(text([["1", "2.500", "red", "cat"]]))
    data = load(text(rows, separator=separator), test=str(tmp_path / "test.csv"))
    column = data.preprocessing["columns"][1]
    assert data.inputs[70, 1] * column["scale"] + column["mean"] == pytest.approx(2500)
    assert column["mean"] > 4000


@pytest.mark.parametrize("wild", ["999999999", "-1e30", "400000"])
@pytest.mark.parametrize("count", [1, 10])
def test_wild_values_leave_the_other_rows_scale_alone(load, wild, count):
    rows = [[r[0], wild if i >= 70 - count else r[1], *r[2:]] for i, r in enumerate(ROWS)]
    assert load(text(rows)).inputs[:60, 1].std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("count", [200, 3000])
def test_every_category_seen_in_training_has_a_code_of_its_own(load, count):
    rows = [[f"s{i % count}", "ab"[i % count % 2]] for i in range(5 * count)]
    data = load(text(rows, ["shop", "Kind"]))
    seen = data.labeled.rows[np.unique(data.labeled.rows % count, return_index=True)[1]]
    assert len({row.tobytes() for row in data.inputs[seen]}) == len(seen) > 0.9 * count
    assert data.inputs[seen].any(1).all() and data.input_shape[0] <= 2048 + 64


def test_a_sorted_column_is_used_and_thousands_stay_apart_among_categories(load):
    ages = np.sort(np.random.default_rng(0).integers(18, 80, 70))
    assert load(with_column("age", lambda i, _: str(ages[i]))).input_shape == (6,)
    content = with_column("band", lambda i, _: ["5", '"5,000"', "5.0"][i % 3])
    categories = load(content, categorical="band").preprocessing["columns"][0]["categories"]
    assert sorted(categories) == ["5", "5,000"]


def test_a_table_needs_no_cache_and_images_name_the_one_that_cannot_be_written(tmp_path):
    (tmp_path / "pets.csv").write_text(text())
    cache = Cache(tmp_path / "pets.csv/cache")
    settings = DataSettings(source=str(tmp_path / "pets.csv"), target="Kind")
    assert len(load_dataset(settings, cache).test) == 12
    with pytest.raises(InputError, match=r"cache: can't be written.* SEMISWEEP_HOME"):
        load_dataset(DataSettings(source=str(samples.picture_folder(tmp_path / "a"))), cache)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_class_with_very_few_labels_is_trained_on_with_a_warning(load, rows):
    data = load(text([[*row[:3], "emu" if i < rows else row[3]] for i, row in enumerate(ROWS)]))
    assert (data.labeled.labels == data.classes.index("emu")).sum() >= 1
    assert "only one or two labels" in data.warnings[0]
    assert "'emu' (" in data.warnings[0]


def test_a_number_that_a_spreadsheet_could_not_show_is_a_gap(load):
    lost, empty = (load(text(changed(5, 0, cell))) for cell in ("#" * 255, ""))
    assert np.array_equal(lost.inputs, empty.inputs)
    assert "1 cell of ### taken as empty" in [column.detail for column in lost.reading.columns]


def test_a_skewed_column_is_spread_out_in_the_same_order_and_a_plain_one_is_left(load):
    amounts = np.random.default_rng(0).lognormal(0, 1.2, len(ROWS)).round(4)
    content = with_column("amount", lambda i, _: str(amounts[i]))
    shaped, plain = load(content), load(content, reshape=False)
    assert np.array_equal(shaped.inputs[:, 1:], plain.inputs[:, 1:])
    assert (np.diff(shaped.inputs[np.argsort(amounts), 0]) >= 0).all()
    quartiles = [np.ptp(np.quantile(d.inputs[:, 0], [0.25, 0.75])) for d in (shaped, plain)]
    assert quartiles[0] > 1.3 * quartiles[1]
