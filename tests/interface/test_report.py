import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nfs_lightning as nfs

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
AWKWARD = {"y": "<i>$\\y$</i>", "linear_0": "</script><script>window.ran=1</script>", "linear_1": "$\\bad{$ 基因"}


def in_browser(result, expression):
    """The value of a JavaScript `expression` in the loaded report."""
    result.report("report.html")
    probe = f"""<script>
        const one = (selector) => document.querySelector(selector);
        const names = () => [...one("#results tbody").rows].map((row) => row.cells[0].textContent);
        const search = (text) => {{
            Object.assign(one("#results input"), {{ value: text }}).dispatchEvent(new Event("input"));
            return names();
        }};
        const press = (text) => {{
            [...document.querySelectorAll("#results button")].find((each) => each.textContent === text).click();
            return names();
        }};
        onload = () => {{ document.title = JSON.stringify({expression}); }};
    </script>"""
    page = Path("probed.html").absolute()
    page.write_bytes(Path("report.html").read_bytes() + probe.encode())
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--user-data-dir=profile",
        "--dump-dom",
    ] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    document = subprocess.run([CHROMIUM, *flags, page.as_uri()], capture_output=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", document.decode())[1]))


@needs_chromium
def test_the_table_can_be_searched_sorted_and_paged_to_its_last_row(long_result):
    seen = in_browser(
        long_result,
        """{first: names(), count: one("#results output").value, second: press("Next"), up: press("p_value"),
            down: press("p_value"), found: search("LAS"), none: search("no such name"),
            images: [...document.images].map((image) => image.naturalWidth > 0),
            sets: [one("#groups tbody").rows.length, one("#pairs tbody").rows.length],
            requests: performance.getEntriesByType("resource").length}""",
    )
    ranked = list(map(str, long_result.ranked.index))
    assert seen["first"] == seen["up"] == ranked[:15]
    assert seen["second"] == ranked[15:30]
    assert seen["count"] == "1–15 of 12,000"
    assert (seen["down"][0], seen["found"], seen["none"]) == ("last", ["last"], [])
    assert (seen["images"], seen["sets"], seen["requests"]) == ([True] * 5, [2, 1], 0)


@needs_chromium
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["screen", "select"])
def test_markup_in_names_stays_text(frame, quick, method):
    result = getattr(nfs, method)(frame.rename(columns=AWKWARD), AWKWARD["y"], **(quick if method == "screen" else {}))
    seen = in_browser(result, "{ran: 'ran' in window, names: names(), heading: one('h1').textContent}")
    assert not seen["ran"]
    assert {AWKWARD["linear_0"], AWKWARD["linear_1"]} <= set(seen["names"])
    assert AWKWARD["y"] in seen["heading"]
    assert "<script>" not in result._repr_html_()


def text_of(result):
    result.report("report.html")
    page = re.sub("<(script|style).*?</\\1>|<.*?>", " ", Path("report.html").read_text("utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(page).split())


def test_a_screens_report_leads_with_findings_and_covers_the_extensions(screened):
    text = text_of(screened)
    parts = ["tell us more about y", "independent y rises with it", "p_curvature", "Groups", "Pairs", "Methods"]
    assert sorted(parts, key=text.index) == parts
    assert f"{screened.p_global:.2g}" in text
    assert all(note in text for note in screened.notes)


def test_a_selections_report_has_its_coefficients_and_frequencies(selected):
    cells = [f"{value:.3g}" for value in selected.coefficients.loc["linear_0"]]
    assert " ".join(["linear_0", *cells, "100%"]) in text_of(selected)


@pytest.mark.filterwarnings("error")
def test_reports_of_nothing(frame, screened):
    noise = np.random.default_rng(0).normal(size=len(frame))
    assert "None of 49 variables" in text_of(nfs.select(frame, noise))
    untestable = nfs.retest(screened, frame[["x2"]] * 0)
    assert "None of 0 variables" in text_of(untestable)
    assert "1 constant" in repr(untestable)


def test_a_report_of_quantiles_text_and_few_columns(frame, quick):
    few = frame.iloc[:, :6].assign(kind=np.array(list("abc"))[np.arange(200) % 3])
    few["y"] += 6 * (few["kind"] == "b")
    text = text_of(nfs.screen(few, "y", quantile=(0.3, 0.7), **quick))
    assert all(
        part in text for part in ("quantile 0.3, 0.7", "y differs between its levels", "all the other variables")
    )


def test_plots_show_the_results_numbers(screened, selected):
    others, chosen = screened.plot_manhattan().axes[0].lines
    np.testing.assert_allclose(10 ** -chosen.get_ydata(), screened.table["p_value"][screened.selected])
    assert len(others.get_ydata()) + len(chosen.get_ydata()) == 48
    observed = screened.plot_qq().axes[0].lines[1].get_ydata()
    np.testing.assert_allclose(10**-observed, screened.table["p_value"].sort_values())
    panel = screened.plot_effects().axes[0]
    curve = screened.curves[screened.curves["variable"] == panel.get_title("left")]
    np.testing.assert_allclose(panel.lines[1].get_ydata(), curve["effect"])
    panel = selected.plot_coefficients().axes[0]
    np.testing.assert_allclose(panel.lines[1].get_ydata(), selected.quantile_coefficients[panel.get_title("left")])
    assert screened.plot_scree()._repr_png_().startswith(b"\x89PNG")


def test_no_direction_is_claimed_from_an_unclear_slope(screened):
    assert "rises" not in text_of(replace(screened, table=screened.table.assign(effect_se=100.0)))
