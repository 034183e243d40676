import gc
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.screening import sweep


def curve_of(result, name):
    return result.curves[result.curves["variable"] == name]


def test_plots_show_the_results_numbers(screened, selected):
    others, chosen = screened.plot_manhattan().axes[0].lines
    np.testing.assert_allclose(10 ** -chosen.get_ydata(), screened.table["p_value"][screened.selected])
    assert len(others.get_ydata()) + len(chosen.get_ydata()) == 48
    observed = screened.plot_qq().axes[0].lines[1].get_ydata()
    np.testing.assert_allclose(10**-observed, screened.table["p_value"].sort_values())
    panel = screened.plot_effects().axes[0]
    np.testing.assert_allclose(panel.lines[1].get_ydata(), curve_of(screened, panel.get_title("left"))["effect"])
    panel = selected.plot_coefficients().axes[0]
    np.testing.assert_allclose(panel.lines[1].get_ydata(), selected.quantile_coefficients[panel.get_title("left")])
    assert screened.plot_scree()._repr_png_().startswith(b"\x89PNG")


def test_positions_put_the_manhattan_plot_in_the_order_of_the_genome(screened):
    positions = np.r_[np.nan, 1000 * np.arange(47, 0, -1)]
    table = screened.table.assign(chromosome=["X", "10", "2"] * 16, position=positions)
    result = replace(screened, table=table)
    axes = result.plot_manhattan().axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()][:3] == ["2", "10", "X"]
    points = np.concatenate([line.get_xydata() for line in axes.lines])
    along = table.assign(rank=table["chromosome"].map({"2": 0, "10": 1, "X": 2})).sort_values(["rank", "position"])
    np.testing.assert_allclose(10 ** -points[points[:, 0].argsort(), 1], along["p_value"])
    locus = result.plot_manhattan(10, 5000, 12_000).axes[0]
    assert sorted(x for line in locus.lines for x in line.get_xdata()) == [5000, 8000, 11_000]
    assert locus.get_xlabel() == "position on chromosome 10"
    with pytest.raises(nfs.InputError, match="No variable lies there"):
        result.plot_manhattan("Y")


def test_curves_are_in_the_users_units_for_numbers_interactions_and_text(quick):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(600, 40)), columns=[f"x{place}" for place in range(40)])
    x = x.assign(dose=50 + 10 * x.pop("x0"), gene=rng.binomial(2, 0.4, 600), kind=rng.choice(list("abc"), 600))
    x = x.assign(smokes=rng.choice(["no", "yes"], 600))
    sex = pd.Series(rng.integers(2, size=600), name="sex")
    y = 0.2 * x["dose"] + (4 * sex - 2) * (x["gene"] - 0.8) + 3 * (x["kind"] == "b") + rng.normal(size=600) / 2
    result = nfs.screen(x, y + 2 * (x["smokes"] == "yes"), condition_on=sex, n_factors=0, **quick)

    def slope(curve):
        return np.polyfit(curve["x"], curve["effect"], 1)[0]

    dose, gene, kind = (curve_of(result, name) for name in ("dose", "gene", "kind"))
    assert set(result.curves["axis"]) == {"value", "level"}
    assert np.isclose(dose["x"].to_numpy()[:, None], x["dose"]).any(axis=1).all()
    assert slope(dose) == pytest.approx(0.2, abs=0.03)
    slopes = sorted(slope(curve) for _, curve in gene.groupby("level"))
    assert slopes == pytest.approx([-2, 2], abs=0.6)
    levels = kind.set_index("level")["effect"]
    assert (levels - levels["a"]).to_dict() == pytest.approx({"a": 0, "b": 3, "c": 0}, abs=0.6)
    smokes = curve_of(result, "smokes").set_index("level")["effect"]
    assert smokes["yes"] - smokes["no"] == pytest.approx(2, abs=0.6)
    assert [label.get_text() for label in result.plot_effects("kind").axes[0].get_xticklabels()] == ["a", "b", "c"]


def test_an_effect_of_the_own_part_is_drawn_along_the_adjusted_value(quick):
    data = nfs.simulate_factor_data(500, 60, effects=["wave"], strength=1.5, factor_share=0.8)
    curve = curve_of(nfs.screen(100 + 10 * data.X, data.y, **quick), "wave_0")
    assert set(curve["axis"]) == {"adjusted value"}
    assert curve["x"].median() == pytest.approx(100, abs=3)


def test_every_finding_has_a_curve_up_to_the_limit(quick, monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    x = rng.normal(size=(200, 100)) + np.outer(y, np.arange(100) < 45)
    result = nfs.screen(x, y, n_factors=0, background="never", **quick)
    assert len(result.selected) >= 45
    assert set(result.curves["variable"]) == set(result.selected)
    monkeypatch.setattr(sweep, "CURVES_KEPT", range(3, 11))
    assert set(nfs.retest(result, x).curves["variable"]) == set(result.selected[:10])


def test_any_variable_is_drawn_from_the_data_as_the_screen_would_draw_it(screened, frame):
    replace(screened, curves=screened.curves[:0]).save("bare.ckpt")
    loaded, names = nfs.load("bare.ckpt"), list(screened.curves["variable"].unique()[[5, 0]])
    for name, axes in zip(names, loaded.plot_effects(names, frame[names][::-1]).axes, strict=True):
        assert axes.get_title("left") == name
        drawn = np.concatenate([line.get_xydata() for line in axes.lines[1:]])
        np.testing.assert_allclose(drawn, curve_of(screened, name)[["x", "effect"]], atol=1e-3)
    faults = {
        "give the data too": None,
        "no column": frame[["y"]],
        "not those that were screened": frame[::-1].set_axis(frame.index),
    }
    for message, data in faults.items():
        with pytest.raises(nfs.InputError, match=message):
            loaded.plot_effects(names, data)
    with pytest.raises(nfs.InputError, match="no variable 'absent'"):
        loaded.plot_effects("absent", frame)


def test_a_result_does_not_keep_the_data_alive(frame, quick):
    x = frame.drop(columns="y").to_numpy().copy()
    result, data = nfs.screen(x, frame["y"].to_numpy(), **quick), weakref.ref(x)
    assert len(result.plot_effects(range(48), x).axes) == 48
    del x
    gc.collect()
    assert data() is None


def test_the_manuals_example_saves_vectors():
    page = (Path(__file__).parents[2] / "docs/report.md").read_text("utf-8")
    exec(page.split("```")[1].removeprefix("python"), {})
    assert "<image" not in Path("effects.svg").read_text("utf-8")
