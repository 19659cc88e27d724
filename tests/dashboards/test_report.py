"""What the report says of answers, grids, unfinished sweeps and pairs, in headless Chromium."""

import json
import shutil
from collections import Counter

import pytest
from playwright.sync_api import expect

import sweeps
from tests.dashboards.test_browser import browser, chromium, opened  # noqa: F401
from tests.helpers import samples
from tests.helpers.sweeps import QUICK, sweep_here, table_of

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def grids(tmp_path_factory):
    """Return a sweep of digits that learned, and one that hardly moved."""
    root = tmp_path_factory.mktemp("grids")
    spec = QUICK | {"search": {"sampler": "grid", "confirm": False, "baselines": []}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMISWEEP_HOME", str(root / "home"))
        return [
            sweep_here(root / name, spec | {"method": "supervised", "params": params})
            for name, params in {
                "good": {"epochs": 3, "alpha": [0.01, 0.003], "weight_decay": [0.0, 0.1]},
                "poor": {"epochs": 1, "alpha": [1e-7, 2e-7]},
            }.items()
        ]


def cells(page, selector):
    rows = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return page.locator(selector).evaluate_all(rows)


def test_the_matrix_classes_mistakes_and_grid_agree_with_the_tables(browser, grids):
    from sklearn.metrics import precision_recall_fscore_support

    page = opened(browser, sweeps.report(grids[0]))
    tested = [row for row in table_of(grids[0].folder, "predictions") if row["split"] == "test"]
    pairs = [(row["label"], row["prediction"]) for row in tested]
    (_, *names), *matrix = cells(page, ".matrix tr")
    shown = {(r[0], n): int(c) for r in matrix for n, c in zip(names, r[1:], strict=True) if c}
    assert shown == Counter(pairs)
    expected = precision_recall_fscore_support(*zip(*pairs, strict=True), average=None)
    scores = zip(names, *expected, strict=True)
    assert sorted(cells(page, ".by-class tr")[1:]) == [
        [name, str(int(count)), *(f"{share:.2f}" for share in shares)]
        for name, *shares, count in scores
    ]
    wrong = (row for row in tested if row["label"] != row["prediction"])
    worst = max(wrong, key=lambda row: row["confidence"])
    expect(page.locator("figure").first).to_contain_text(f"digits, row {worst['row']}")
    grid = cells(page, "h2:text('The grid') + p + div tr")
    assert grid[0][4:] == ["alpha", "weight_decay"] and len({tuple(r[4:]) for r in grid[1:]}) == 4
    assert grid[1][:3:2] == [str(grids[0].best.trial), "complete, best"]
    expect(page.get_by_text("too few scored trials")).to_be_visible()


def test_mistaken_images_are_shown_without_the_data(browser, tmp_path):
    photos = samples.picture_folder(tmp_path / "photos")
    for path in sorted(photos.glob("*/*.png"))[::2]:
        path.rename(photos / samples.SHAPES[int(path.stem) % 3] / path.name)
    spec = {"method": "supervised", "data": {"source": photos}, "model": "cnn"}
    spec |= {"params": {"epochs": 1}, "search": QUICK["search"] | {"trials": 1}}
    summary = sweep_here(tmp_path / "out", spec)
    shutil.rmtree(photos)
    images = opened(browser, sweeps.report(summary)).locator("figure img")
    widths = images.evaluate_all("images => images.map(image => image.naturalWidth)")
    assert widths == [16] * round(12 * summary.export.test) != []


def test_a_comparison_gives_the_paired_gap_or_cannot_tell(browser, grids, tmp_path):
    good, poor = grids
    page = opened(browser, sweeps.report(good, poor, good, out=tmp_path / "all.html"))
    clear, unclear = page.locator(".verdict").all_inner_texts()[:2]
    gap = 100 * (poor.export.test - good.export.test)
    assert clear.startswith(f"{good.id} is better.") and f"{gap:.1f} points higher" in clear
    assert "can't tell" in unclear and "0.0 points" in unclear
    expect(page.get_by_text(f"{poor.id} · finished · error")).to_be_visible()


def test_a_killed_sweep_opens_with_its_cause_and_shows_its_first_epoch(browser, grids, tmp_path):
    killed = shutil.copytree(grids[0].folder, tmp_path / "killed")
    lines = (killed / "journal.log").read_text().splitlines(keepends=True)
    end = next(i for i, line in enumerate(lines) if "epoch 1" in line)
    (killed / "journal.log").write_text("".join(lines[: end + 1]))
    (killed / "predictions.parquet").unlink()
    summary = json.loads((killed / "summary.json").read_text())
    summary |= {"status": "running", "best": None, "export": None, "verdict": None}
    (killed / "summary.json").write_text(json.dumps(summary))
    page = opened(browser, sweeps.report(killed))
    assert page.locator(".verdict").inner_text() == (
        f"The sweep stopped. Its driver was killed. To go on: semisweep resume {summary['id']}"
    )
    assert "star" not in page.locator("body").inner_text()
    assert cells(page, "h2:text('The grid') + p + div tr")[1][2:4] == ["stopped", "1"]
    assert all(plot.locator(".point").count() for plot in page.locator(".plot").all())
    assert not [t for t in page.locator(".ytick").all_text_contents() if "−" in t and "%" in t]


def test_on_a_dark_phone_a_swipe_scrolls_and_nothing_is_cut_off(browser, grids):
    page = browser.new_page(color_scheme="dark", **PHONE)
    page.goto(sweeps.report(grids[0]).as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert all(box.bounding_box()["x"] < 380 for box in page.locator("dd").all())
    plot = page.locator(".plot").first
    background = plot.locator(".main-svg").first.evaluate("svg => svg.style.background")
    assert background == "rgb(20, 24, 28)"
    plot.evaluate("plot => plot.scrollIntoView()")
    before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, y in (("Start", 200), ("Move", 150), ("Move", 60), ("End", 60)):
        points = [{"x": 200, "y": y}] * (kind != "End")
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_function("before => scrollY > before + 50", arg=before, timeout=10_000)
