"""MLflow's own pages and the report, as a reviewer sees them in Chromium."""

import re
from pathlib import Path

import mlflow
import pytest

from support.browser import mlflow_in_chromium, open_report, open_run, printed_address
from support.reviewed_runs import ROW_ORDER, hostile_run, published, week_of_runs
from support.stored_run import copied_run

# The words that lie on two lines although they would fit on one. A hyphen or a slash is a fair place to break.
BROKEN_WORDS = """root => {
    const broken = [], texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = document.createRange();
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\w{2,30}/g)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
            if (lines.size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""
SCROLLING = """root => [root, ...root.querySelectorAll(".scroll")]
    .filter(box => box.scrollWidth > box.clientWidth).map(box => box.closest("[id]")?.id ?? "the page")"""
# The lowest contrast ratio, as WCAG defines it, of any text against the opaque background behind it.
LEAST_CONTRAST = """root => {
    const parts = colour => colour.match(/[\\d.]+/g).map(Number);
    const light = colour => parts(colour).slice(0, 3).map(v => ((v / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
    const behind = box => {
        const colour = getComputedStyle(box).backgroundColor;
        return parts(colour).length == 3 ? colour : behind(box.parentElement);
    };
    return Math.min(...[...root.querySelectorAll("body *")].filter(box => box.textContent.trim()).map(box => {
        const ratio = light(getComputedStyle(box)[box.tagName == "text" ? "fill" : "color"]) / light(behind(box));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("week") / "store"


@pytest.fixture(scope="module")
def week(todays_run, store):
    yield week_of_runs(copied_run(todays_run, store.parent))
    mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def context(store, week):
    with mlflow_in_chromium(store) as context:
        yield context


@pytest.fixture(scope="module")
def page(context):
    """One for all tests, since MLflow's pages take long to load. It is as large as a small laptop's."""
    page = context.new_page()
    page.set_viewport_size({"width": 1280, "height": 720})
    return page


def row_of(page, run_name):
    """The cells of a run in the list, which MLflow draws in two halves."""
    index = page.locator(".ag-row", has_text=run_name).first.get_attribute("row-index")
    return page.locator(f".ag-row[row-index='{index}'] .ag-cell")


def test_the_address_that_ui_prints_lists_the_runs_with_what_became_of_each(page, store):
    page.goto(printed_address(store))
    outcomes = {"monday": "promoted", "tuesday": "held back", "wednesday": "rejected", "thursday": "crashed"}
    dots = {}
    for name, outcome in {**outcomes, "friday": "promoted"}.items():
        cells = row_of(page, name)
        cell = cells.filter(has_text=outcome)
        cell.wait_for()
        word = cell.get_by_text(outcome).evaluate(
            """(box, length) => {
                const range = document.createRange(), text = document.createTreeWalker(box, 4).nextNode();
                range.setStart(text, 0), range.setEnd(text, length);
                return range.getBoundingClientRect().right;
            }""",
            len(outcome),
        )
        box = cell.bounding_box()
        assert word <= min(box["x"] + box["width"], page.viewport_size["width"])
        dots[name] = cells.locator("input[type=color]").input_value()
    assert len(set(dots.values())) == 4 and dots["monday"] == dots["friday"]

    row_of(page, "friday").get_by_text(re.compile(r"stored \(")).click()
    panel = page.get_by_role("dialog")
    panel.get_by_text(f"Path: {store.parent}/project/data.parquet").wait_for()
    assert re.search(r"count\s+long\s+colour\s+string", panel.inner_text())
    page.keyboard.press("Escape")


def test_a_version_that_was_held_back_says_so_in_the_list_and_beside_the_button_that_promotes_it(page, week):
    page.goto("/#/models/stored")
    for version, opening in ((1, "Promoted by run monday"), (2, "Held back by run tuesday")):
        assert opening in page.get_by_role("row", name=re.compile(f"^Version {version} ")).inner_text()
    page.get_by_role("link", name="Version 2").click()
    page.get_by_role("button", name="Promote model").wait_for()
    for text in ("keep the current model", "test PR-AUC 0.9100", "colour (category, text)"):
        assert page.get_by_text(text).bounding_box()["y"] < page.viewport_size["height"]


def test_the_champions_logged_model_has_its_version_its_scores_and_its_dataset(page, week):
    page.goto("/#/models/stored/versions/3")
    page.get_by_text("Promoted by run friday").wait_for()
    page.locator("a[href*='/models/m-']").first.click()
    page.get_by_text("About this logged model").wait_for()
    page.locator("a[href$='/models/stored/versions/3']").wait_for()
    score = page.get_by_role("row").filter(has_text="test_accuracy")
    score.get_by_text(re.compile(r"stored \(#")).wait_for()
    assert "0.86" in score.inner_text()
    assert "Passed: ready to ship" in (text := page.locator("body").inner_text()) and "Not registered" not in text


def test_a_rejections_cause_and_remedy_lie_above_the_fold_and_its_report_fits_the_viewer(page, week):
    description = open_run(page, week["wednesday"]["mlflow"])
    lines = description.inner_text().splitlines()
    assert lines[1:3] == ["The cause is the row order.", f"What to do: {ROW_ORDER['remedy']}"]
    first = description.locator("p").first.bounding_box()
    assert first["y"] + first["height"] < page.get_by_text("Show more").bounding_box()["y"] - 40  # It fades before.
    report = open_report(page, description).locator("html")
    assert report.evaluate(SCROLLING) == report.evaluate(BROKEN_WORDS) == []


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 700])
@pytest.mark.parametrize("run_id", ["friday", "wednesday"])
def test_the_report_is_readable_on_a_phone_and_in_the_dark(context, week, run_id, width, theme):
    with context.new_page() as page:
        page.set_viewport_size({"width": width, "height": 844})
        page.emulate_media(color_scheme=theme)
        page.set_content(Path(week[run_id]["report"]).read_text())
        root = page.locator("html")
        root.evaluate("root => root.querySelectorAll('details').forEach(part => part.open = true)")
        assert root.evaluate(SCROLLING) == root.evaluate(BROKEN_WORDS) == []
        paper = re.findall(r"\d+", root.evaluate("root => getComputedStyle(root).backgroundColor"))
        assert (max(map(int, paper)) < 64) == (theme == "dark") and root.evaluate(LEAST_CONTRAST) >= 4.5
        for row in page.locator("#slices tbody tr").all():
            assert row.inner_text().startswith("subscription_channel: ")
        assert page.locator("#slices tbody tr").count() == 2 * (run_id == "friday")


def test_long_names_do_not_make_the_page_scroll_sideways(todays_run, context, week, tmp_path):
    run = hostile_run(
        copied_run(
            todays_run,
            tmp_path,
            {"tracking.uri": week["monday"]["mlflow"]["tracking_uri"], "tracking.experiment": "odd"},
        )
    )
    with context.new_page() as page:
        page.set_viewport_size({"width": 390, "height": 844})
        page.set_content(published(run)[1].replace("small-2", "x" * 60))
        assert page.locator("html").evaluate(SCROLLING) == []
