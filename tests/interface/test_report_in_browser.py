"""The report in Chromium: how it looks at each width, and how it responds."""

import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import nfs_lightning as nfs
from nfs_lightning.reporting.charts import ACCENT, FAINT
from nfs_lightning.reporting.packing import DETAILED_ROWS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
AWKWARD = {"y": "<i>$\\y$</i>", "linear_0": "</script><script>window.ran=1</script>", "linear_1": "$\\bad{$ 基因"}
WIDTHS = {"desktop": 1200, "phone": 360, "print": 690}

FAULTS = """(printing) => {
    const width = document.documentElement.clientWidth, all = (selector) => [...document.querySelectorAll(selector)];
    const isOutside = (part) => part.getBoundingClientRect().right > width + 1;
    const isCut = (part) => isOutside(part) || part.scrollWidth > part.clientWidth + 1;
    const size = (text) => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getCTM().a, text.getCTM().b);
    return {
        "wider than the page": document.documentElement.scrollWidth > width ? ["the page"] : [],
        cut: all(printing ? "td, th" : ".summary td, .summary th").filter(isCut).map((cell) => cell.textContent),
        tiny: all("svg text").filter((text) => size(text) < 11).map((text) => text.textContent),
        blank: all("figure").filter((figure) => !figure.querySelector("svg path")).map((figure) => figure.id),
        broken: all("path").map((path) => path.getAttribute("d")).filter((d) => /NaN|Infinity/.test(d)),
    };
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a result's report, or a file. The page must raise no error, and ask for nothing but itself."""
    page, errors, requests = browser.new_page(offline=True), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.set_default_timeout(20_000)

    def open_page(source):
        if not isinstance(source, Path):
            source.report("report.html")
        page.goto((source if isinstance(source, Path) else Path("report.html")).absolute().as_uri())
        page.wait_for_selector("body.ready")
        return page

    yield open_page
    page.close()
    assert not errors
    assert all(url.endswith("report.html") or url.startswith("blob:") for url in requests)


@pytest.fixture(scope="module")
def mapped(screened):
    """Sixteen variables on each of three chromosomes. x2 is a finding at 3,000,000 on the second."""
    table = screened.table.assign(chromosome=["10", "X", "2"] * 16, position=np.arange(1, 49) * 1_000_000)
    table.loc["x2", ["p_value", "selected"]] = 2.3e-15, True
    return replace(screened, table=table)


def names(page):
    return page.locator("#results tbody td:first-child").all_text_contents()


def press(page, text):
    page.locator("#results").get_by_role("button", name=text).first.click()
    return names(page)


def search(page, text):
    page.fill("#results input", text)
    return names(page)


def set_width(page, medium):
    page.set_viewport_size({"width": WIDTHS[medium], "height": 800})
    page.emulate_media(media="print" if medium == "print" else "screen")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def assert_readable(page):
    for medium in WIDTHS:
        set_width(page, medium)
        assert not {kind: found for kind, found in page.evaluate(FAULTS, medium == "print").items() if found}, medium


def dots(page, colour):
    """Where the Manhattan plot's dots of this colour are in the window."""
    plot = page.locator("#manhattan-plot svg")
    plot.scroll_into_view_if_needed()
    box, path = plot.bounding_box(), plot.locator(f"path[fill='{colour}']").get_attribute("d")
    within = np.array([dot.removesuffix("h0").split() for dot in path.split("M")[1:]], float)
    return within + np.array([box["x"], box["y"]])


def test_the_table_can_be_searched_sorted_and_paged_to_its_last_row(visit, long_result):
    page, ranked = visit(long_result), list(map(str, long_result.ranked.index))
    assert names(page) == ranked[:15]
    assert page.inner_text("#results output") == "1–15 of 12,000"
    assert press(page, "Next") == ranked[15:30]
    assert press(page, "p_value") == ranked[:15]
    assert press(page, "p_value")[0] == "last"
    assert (search(page, "LAS"), search(page, "no such name")) == (["last"], [])
    assert search(page, "1")[0] == "1"
    assert [page.locator(f"#{name} tbody tr").count() for name in ("groups", "pairs")] == [2, 1]
    assert page.locator("figure:has(svg)").count() == 5


@pytest.mark.usefixtures("no_plots")
def test_sorting_uses_every_digit_and_puts_gaps_last(visit, screened):
    effects = np.r_[np.nan, 1 + 1e-12 * np.random.default_rng(0).permutation(47)]
    table = screened.table.assign(effect=effects)
    page = visit(replace(screened, table=table))
    assert press(page, "effect") == list(table["effect"].nsmallest(15).index)
    assert press(page, "effect") == list(table["effect"].nlargest(15).index)
    assert press(page, "variable") == ["linear_0", "linear_1", *(f"x{number}" for number in range(2, 15))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["screen", "select"])
def test_markup_in_names_stays_text(visit, frame, quick, method):
    result = getattr(nfs, method)(frame.rename(columns=AWKWARD), AWKWARD["y"], **(quick if method == "screen" else {}))
    page = visit(result)
    for name in AWKWARD["linear_0"], AWKWARD["linear_1"]:
        page.locator("#findings").get_by_role("button", name=name).click()
        assert page.inner_text("#spotlight h3") == name
        assert name in names(page)
    assert not page.evaluate("'ran' in window")
    assert AWKWARD["y"] in page.inner_text("h1")
    assert "<script>" not in result._repr_html_()
    assert_readable(page)


@pytest.mark.usefixtures("no_plots")
def test_a_point_names_itself_and_leads_to_its_row_and_curve(visit, screened):
    page = visit(screened)
    name, p_value = screened.selected[0], screened.table["p_value"].min()
    page.mouse.move(*dots(page, ACCENT)[0])
    assert page.inner_text("#manhattan-plot .tip") == f"{name}, p = {p_value:.3g}"
    page.mouse.click(*dots(page, ACCENT)[0])
    assert page.inner_text("#results .picked td") == page.inner_text("#spotlight h3") == name
    assert name in page.locator("#spotlight svg text").all_text_contents()

    search(page, name)
    page.mouse.click(*dots(page, FAINT)[-1])
    assert page.inner_text("#results .picked td") == screened.ranked.index[-1]
    assert "plot_effects" in page.inner_text("#spotlight")
    assert page.locator("#spotlight svg").count() == 0


@pytest.mark.usefixtures("no_plots")
def test_the_genome_zooms_to_a_chromosome_a_locus_and_a_dragged_stretch(visit, mapped):
    page = visit(mapped)
    texts = page.locator("#manhattan-plot svg text").all_text_contents
    assert [text for text in texts() if text in ("2", "10", "X")][-3:] == ["2", "10", "X"]
    page.select_option("#manhattan-plot select", "X")
    assert "position on chromosome X" in texts()
    page.click("[data-variable='x2']")
    page.get_by_text("Zoom to it").click()
    assert {"position on chromosome 2", "3,000,000", "x2"} <= set(texts())
    page.get_by_text("Show all").click()
    findings = dots(page, ACCENT)
    assert len(findings) > 1
    x, y = findings[findings[:, 0].argmax()]
    page.mouse.move(x - 12, y)
    page.mouse.down()
    page.mouse.move(x + 12, y)
    page.mouse.up()
    assert len(dots(page, ACCENT)) == 1


@pytest.mark.usefixtures("no_plots")
def test_every_curve_can_be_shown_and_saved_as_vectors(visit, screened):
    page, curves = visit(screened), screened.curves["variable"].unique()
    while (more := page.locator("#effects-plot").get_by_text("Show more")).is_visible():
        more.click()
    with page.expect_download() as download:
        page.locator("#effects-plot").get_by_text("Save as SVG").click()
    sheet = ElementTree.parse(download.value.path()).getroot()
    assert set(curves) <= set(sheet.itertext())
    assert {part.tag.rpartition("}")[2] for part in sheet.iter()} == {"svg", "text", "path"}


@pytest.mark.usefixtures("no_plots")
def test_a_wide_table_keeps_its_names_on_a_phone_and_all_its_digits_in_print(visit, mapped):
    page = visit(mapped)
    page.click("[data-variable='x2']")
    assert_readable(page)
    assert all("2.3e-15" in page.inner_text(table) for table in ("#findings", "#results"))
    set_width(page, "phone")
    name, last = (page.locator(f"#results .picked td:{end}-child") for end in ("first", "last"))
    before = name.bounding_box()["x"]
    last.scroll_into_view_if_needed()
    assert last.bounding_box()["x"] < WIDTHS["phone"]
    assert name.bounding_box()["x"] == before


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("kind", ["nothing screened", "nothing tested", "no model", "quantiles", "union", "format 1"])
def test_each_kind_of_page_is_readable_at_every_width(visit, frame, screened, quick, kind):
    noise, text = np.random.default_rng(0).normal(size=len(frame)), np.array(list("abc"))[np.arange(200) % 3]
    with_text = frame.assign(kind=text, y=frame["y"] + 6 * (text == "b"))
    make, heading = {
        "nothing screened": (lambda: nfs.screen(frame, noise, **quick), "None of 49"),
        "nothing tested": (lambda: nfs.retest(screened, frame[["x2"]] * 0), "None of 0"),
        "no model": (lambda: nfs.select(frame, noise, subsamples=2), "None of 49"),
        "quantiles": (lambda: nfs.screen(with_text, "y", quantile=(0.3, 0.7), **quick), "more about y"),
        "union": (lambda: nfs.select(with_text, "y", quantile=(0.2, 0.4, 0.5, 0.6, 0.8), splits=1), "A model for y"),
        "format 1": (lambda: nfs.load(Path(__file__).parents[2] / "checkpoints/screen-v1.ckpt"), "more about"),
    }[kind]
    page = visit(make())
    assert heading in page.inner_text("h1")
    assert_readable(page)


@pytest.mark.usefixtures("no_plots")
def test_each_of_several_responses_has_its_own_page(visit, run, data_file):
    run("screen", data_file, "--target", "y,x2", "--out", "run")
    for target in "y", "x2":
        page = visit(Path("run", target, "report.html"))
        assert page.inner_text("h1").endswith(f"about {target}")
        assert_readable(page)


@pytest.mark.usefixtures("no_plots")
def test_a_long_table_keeps_the_main_columns_of_every_row(visit, screened):
    count = DETAILED_ROWS + 1000
    table = screened.table.iloc[np.arange(count) % 48].set_axis([*screened.table.index, *range(count - 49), "last"])
    table.loc["last", "p_value"] = 0.9999999
    page = visit(replace(screened, table=table))
    assert search(page, "last") == ["last"]
    assert page.locator("#results tbody td").all_text_contents()[1:5] == [
        "1",
        f"{table['q_value'].iloc[-1]:.3g}",
        "no",
        "",
    ]
    assert "only the main columns" in page.inner_text("#results")


def test_without_scripts_the_findings_and_plots_still_show(browser, selected):
    selected.report("report.html")
    page = browser.new_page(java_script_enabled=False)
    page.goto(Path("report.html").absolute().as_uri())
    assert "linear_0" in page.inner_text("#findings")
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 4
    page.close()


def test_the_page_of_many_responses_is_readable_and_searches_its_pairs(visit, frame):
    result = nfs.screen_many(frame.rename(columns=AWKWARD), [AWKWARD["y"], "x9", "x10"])
    page = visit(result)
    assert_readable(page)
    set_width(page, "desktop")
    page.fill("#hits input", "基因")
    assert page.locator("#hits tbody tr").count() == (result.hits["variable"] == AWKWARD["linear_1"]).sum() > 0
    assert page.locator("#responses tbody tr").count() == 3
