"""Panels, repeated ids, copied rows, covariates that are labels, and exact identities."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nfs_lightning.cli.arguments import parse
from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.settings.read import ReadingSettings

N = 120
NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 5)), columns=["y", *"abcd"])
COUNTY, YEAR = np.arange(N) // 6, np.arange(N) % 6
PANEL = NOISE.assign(county=1000 + 7 * COUNTY, year=2000 + YEAR)
TWICE = np.tile(np.arange(N), 2)


def says(dataset, words):
    return any(words in note for note in dataset.notes)


def test_a_panel_is_clustered_by_its_unit_unless_told_otherwise():
    for frame in PANEL, PANEL.assign(row_id=np.arange(N) ** 2):
        dataset = as_dataset(frame, "y")
        np.testing.assert_array_equal(dataset.clusters[:, 0], COUNTY)
        assert says(dataset, "panel of 20 values of 'county'")
        assert list(dataset.candidates.names) == list("abcd")
    np.testing.assert_array_equal(as_dataset(PANEL, "y", cluster="year").clusters[:, 0], YEAR)
    assert as_dataset(PANEL, "y", cluster="none").clusters is None


def test_a_panel_of_few_units_is_clustered_by_date():
    dataset = as_dataset(NOISE.assign(country=list("pqr") * 40, year=1980 + np.arange(N) // 3), "y")
    np.testing.assert_array_equal(dataset.clusters[:, 0], np.arange(N) // 3)
    assert says(dataset, "does not allow for dependence over time")


def test_repeated_ids_are_clusters():
    patients = [f"p{number:02}" for number in COUNTY]
    for frame in NOISE.assign(patient_id=patients, site_id=YEAR), NOISE.set_axis(patients):
        np.testing.assert_array_equal(as_dataset(frame, "y").clusters[:, 0], COUNTY)
    assert as_dataset(NOISE.assign(family_id=COUNTY, sample_id=np.arange(N) ** 2), "y").clusters is None
    assert says(as_dataset(NOISE.assign(site_id=YEAR), "y"), "too few values")


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (NOISE.iloc[:, 1:], NOISE["y"]),
        (NOISE.iloc[:, 1:], NOISE["y"] > 0),
        (NOISE.iloc[:, 1:] > 0, NOISE["y"]),
        (np.random.default_rng(0).binomial(2, 0.2, (N, 600)), NOISE["y"] > 0),
    ],
)
def test_copied_rows_are_clusters(x, y):
    dataset = as_dataset(np.asarray(x)[TWICE] + 1.0, np.asarray(y)[TWICE])
    np.testing.assert_array_equal(dataset.clusters[:, 0], TWICE)
    assert says(dataset, "120 rows repeating another, as among rows '0', '120'")


@pytest.mark.parametrize("d", [60, 3000])
def test_replicates_are_clusters_whatever_their_responses(d):
    rng = np.random.default_rng(0)
    measured, linked = rng.normal(size=(N, d)), (rng.random((N, d)) < 30 / d).cumsum(axis=1) % 2
    for x in measured, linked:
        dataset = as_dataset(x[TWICE], rng.normal(size=2 * N), condition_on=np.arange(2 * N) < N)
        np.testing.assert_array_equal(dataset.clusters[:, 0], TWICE)


def test_the_doses_of_an_experiment_are_no_replicates():
    dose = np.repeat(np.linspace(1, 2, 20), 6)
    assert as_dataset(dose[:, None] ** np.arange(1, 5), NOISE["y"].to_numpy()).clusters is None


def test_one_copy_is_only_named():
    dataset = as_dataset(NOISE.iloc[[*range(N), 7]].reset_index(drop=True), "y")
    assert dataset.clusters is None
    assert says(dataset, "'7', '120'")


@pytest.mark.parametrize("seed", range(5))
def test_chance_repeats_are_no_copies(seed):
    rng = np.random.default_rng(seed)
    haplotypes = rng.binomial(1, 0.4, (8, 300))
    for x in (
        *(rng.integers(levels, size=(500, d)) for levels, d in [(2, 1), (2, 6), (3, 10), (50, 2)]),
        haplotypes[rng.integers(8, size=(2, 500))].sum(axis=0),
        np.eye(30)[rng.integers(30, size=500)],
        rng.random((500, 400)) < 2e-4,
    ):
        for y in rng.random(500) < 0.5, rng.random(500) < 0.03, rng.normal(size=500).round(1):
            assert as_dataset(x, y).clusters is None


def test_copies_are_found_without_reading_a_wide_table():
    columns, read = as_columns(np.random.default_rng(0).normal(size=(N, 5000))[TWICE]), set()

    def reader(rows, positions):
        read.update(positions)
        return columns.reader(rows, positions)

    assert as_dataset(replace(columns, reader=reader), NOISE["y"].to_numpy()[TWICE]).clusters.max() == N - 1
    assert len(read) == 256


def test_covariates_that_label_the_rows_are_absorbed():
    dataset = as_dataset(PANEL, "y", condition_on=["county", "year", "a"])
    assert list(dataset.covariates) == ["a"]
    np.testing.assert_array_equal(dataset.absorbed.T, [COUNTY, YEAR])
    assert says(dataset, "label the rows: 'county', 'year'")
    for dataset in (
        as_dataset(NOISE, "y", condition_on=COUNTY, cluster=COUNTY),
        as_dataset(NOISE, "y", condition_on=COUNTY, absorb=COUNTY),
        as_dataset(NOISE.assign(plot_id=COUNTY), "y", condition_on="plot_id"),
    ):
        assert dataset.covariates.empty
        np.testing.assert_array_equal(dataset.absorbed.T, [COUNTY])


def test_other_covariates_stay_numbers():
    frame = NOISE.assign(industry=YEAR, age=20 + COUNTY, year=1900 + np.arange(N))
    dataset = as_dataset(frame, "y", condition_on=["industry", "age", "year"])
    assert (list(dataset.covariates), dataset.absorbed) == (["industry", "age", "year"], None)
    assert says(dataset, "straight line each: 'industry'. If they are labels, use absorb")


@pytest.mark.parametrize("command", ["screen", "select"])
def test_the_flags_name_the_columns(command):
    def read(frame, *flags):
        return as_dataset(frame, reading=parse([command, "data.csv", "--target=y", *flags]).settings(ReadingSettings))

    dataset = read(PANEL.assign(w=2.0), "--cluster=county,year", "--absorb=year", "--weights=w")
    assert (dataset.clusters.shape, dataset.absorbed.shape, set(dataset.weights)) == ((N, 2), (N, 1), {2})
    np.testing.assert_array_equal(read(NOISE.assign(**{"a, b": YEAR}), "--cluster=a, b").clusters.T, [YEAR])


def test_an_exact_identity_is_named():
    frame = NOISE.assign(y=2 * NOISE["a"] - NOISE["c"] + 5, late=NOISE["b"].shift(100), sum=NOISE["b"] + NOISE["d"])
    assert says(as_dataset(frame.astype(np.float32), "y"), "exactly, a constant +2 × 'a' -1 × 'c'. ")
    assert says(as_dataset(frame.round(2), "y"), "of its variance, a constant +2 × 'a' -1 × 'c'. ")
    assert not says(as_dataset(frame.assign(y=frame["y"] + 0.2 * NOISE["y"]), "y"), "identity")
