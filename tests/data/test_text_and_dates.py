"""Free text and dates are found in a table, however they are spelt."""

from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

import sweeps
from tests.helpers.encoders import sentences, write_csv
from trainables.data.cache import Cache
from trainables.data.load import EncoderUse, load_dataset
from trainables.data.settings import DataSettings
from trainables.errors import InputError

DAYS = [datetime(2021, 1, 1) + timedelta(days=7 * i + i % 3) for i in range(90)]
TEXTS = list(sentences(90))


@pytest.fixture
def load(tmp_path):
    def load(source, encoder=True, **settings):
        if isinstance(source, dict):
            rows = zip([label for label, _ in TEXTS], *source.values(), strict=True)
            source = write_csv(tmp_path / "rows.csv", ["label", *source], rows)
        data, use = DataSettings(source=str(source), **settings), EncoderUse(100)
        return load_dataset(data, Cache(tmp_path / "cache"), encoder=use if encoder else None)

    return load


def roles(dataset):
    return {
        column.name: column.role for column in dataset.reading.columns if column.name != "label"
    }


def values(dataset):
    return dataset.inputs[np.arange(len(DAYS))]


def spelt(form, days=DAYS):
    return {"when": [day.strftime(form) for day in days]}


def test_one_column_of_sentences_is_text_and_among_others_is_an_input(load):
    columns = {"id": range(90), "note": [text for _, text in TEXTS]}
    assert load(columns).kind == "text"
    columns |= {"team": ["north sales team", "south help desk"] * 45, **spelt("%Y-%m-%d")}
    wide = load(columns)
    assert wide.kind == "table"
    assert roles(wide) == {"id": "left out", "note": "text", "team": "category", "when": "date"}
    assert roles(load(columns, text="team"))["team"] == "text"
    assert roles(load(columns, keep="note"))["note"] == "text"
    assert roles(load(columns, encoder=False))["note"] == "left out"


def test_text_without_spaces_is_text(load):
    rng = np.random.default_rng(0)
    notes = ["".join(rng.choice(list("今天的天气很好我们去公园吃饭"), 9)) for _ in TEXTS]
    assert roles(load({"note": notes, **spelt("%Y-%m-%d")}))["note"] == "text"


def test_line_breaks_and_padding_leave_a_text_the_same(load):
    clean = load({"note": [text for _, text in TEXTS]})
    padded = load({"note": [f" {text} ".replace(" ", " \r\n", 2) for _, text in TEXTS]})
    assert clean.fingerprint == padded.fingerprint


def test_a_test_text_that_is_also_in_training_is_taken_out_of_it(load, tmp_path):
    test = write_csv(tmp_path / "test.csv", ["label", "note"], TEXTS[:12])
    sizes = load({"note": [text for _, text in TEXTS]}, test=str(test)).sizes()
    assert (sizes["test"], sum(sizes.values())) == (12, 90)


@pytest.mark.parametrize(
    "form",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%Y/%m/%d"),
        *("%d %b %Y", "%d-%b-%y", "%B %-d, %Y", "%A, %B %d, %Y", "%Y-%m-%d %H:%M:%S"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT02:00:00+02:00", "%m/%d/%Y %I:%M %p", " %Y.%m.%d "),
    ],
)
def test_dates_give_the_same_numbers_in_any_spelling(load, form):
    clean = values(load(spelt("%Y-%m-%d")))
    assert np.corrcoef(clean[:, 0], [day.toordinal() for day in DAYS])[0, 1] > 0.99999
    np.testing.assert_array_equal(values(load(spelt(form))), clean)


def test_typed_dates_give_the_same_numbers(load, tmp_path):
    clean, labels = values(load(spelt("%Y-%m-%d"))), [label for label, _ in TEXTS]
    for index, days in enumerate((DAYS, [day.date() for day in DAYS])):
        path = tmp_path / f"{index}.parquet"
        pyarrow.parquet.write_table(pa.table({"label": labels, "when": days}), path)
        np.testing.assert_array_equal(values(load(path)), clean)
    book = openpyxl.Workbook()
    for row in [("label", "when"), *zip(labels, DAYS, strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "rows.xlsx")
    np.testing.assert_array_equal(values(load(tmp_path / "rows.xlsx")), clean)


def test_an_open_order_and_a_bad_date_are_named(load):
    days = [day.replace(day=day.day % 12 + 1) for day in DAYS]
    with pytest.raises(InputError, match=r"data\.day_first"):
        load(spelt("%d/%m/%Y", days))
    expected = values(load(spelt("%Y-%m-%d", days)))
    np.testing.assert_array_equal(values(load(spelt("%d/%m/%Y", days), day_first=True)), expected)
    for bad in ("31/02/2021", "02/25/2021", "soon"):
        with pytest.raises(InputError, match=f"row 91: '{bad}' in column 'when' is no date"):
            load({"when": [*spelt("%d/%m/%Y")["when"][:-1], bad]})


def test_a_weekday_is_learnt_and_predict_keeps_the_order_of_training(tmp_path):
    days = [datetime(2021, 1, 1) + timedelta(days=i) for i in range(400)]
    rows = [[day.strftime("%d/%m/%Y"), "rest" if day.weekday() > 4 else "work"] for day in days]
    spec = {"method": "supervised", "params": {"epochs": 6, "alpha": 0.02, "noise": 0.05}}
    spec["data"] = {"source": write_csv(tmp_path / "rows.csv", ["when", "label"], rows)}
    export = sweeps.train(spec, out=tmp_path / "export", quiet=True).folder
    new = write_csv(tmp_path / "new.csv", ["when"], [["01/05/2021"], ["05/01/2021"]])
    assert sweeps.predict(export, new)["prediction"].to_pylist() == ["rest", "work"]
