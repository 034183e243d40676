"""Input that could be misread without a word gives the right value, or an error that names the cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from nfs_lightning.data.files.groups import read_groups
from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.data.reading import read_table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

N = 30
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(RANDOM.normal(size=(N, 3)).round(4), columns=["y", "a", "b"])
ANIMALS = RANDOM.choice(np.arange(1000, 1500), N, replace=False)
ORDER = RANDOM.permutation(N)


def save(folder, frame, name="data.csv", **options):
    frame.to_csv(folder / name, **{"index": False, **options})
    return folder / name


def joined(folder, candidates, traits, **options):
    reading = ReadingSettings(target="y", response=save(folder, traits, "traits.csv"), **options)
    return as_dataset(save(folder, candidates), reading=reading)


@pytest.mark.parametrize("order", [ORDER, np.arange(N), ORDER[2:]], ids=["shuffled", "in order", "two absent"])
@pytest.mark.parametrize("animals", [ANIMALS, np.arange(N), np.arange(1, N + 1)], ids=["tags", "from 0", "from 1"])
@pytest.mark.parametrize("columns", [["animal", "a", "b"], ["a", "animal", "b"], ["sample_id", "a", "animal", "b"]])
def test_two_files_are_joined_by_the_numbers_that_they_share(tmp_path, order, animals, columns):
    frame = DATA.assign(animal=animals, sample_id=np.arange(N) + 5000)
    dataset = joined(tmp_path, frame[columns], frame[["animal", "y"]].iloc[order].rename(columns=str.upper))
    np.testing.assert_array_equal(dataset.responses["Y"], DATA["y"].where(DATA.index.isin(order)))
    assert list(dataset.candidates.names) == ["a", "b"]


def test_row_numbers_yield_to_a_shared_column(tmp_path):
    frame, counter = DATA.assign(animal=ANIMALS), {"": np.arange(1, N + 1)}
    traits = frame[["animal", "y"]].iloc[ORDER].assign(**counter)[["", "animal", "y"]]
    dataset = joined(tmp_path, frame.assign(**counter)[["", "a", "animal"]], traits)
    np.testing.assert_array_equal(dataset.responses["y"], DATA["y"])
    assert list(dataset.candidates.ids) == list(ANIMALS)


def test_repeated_measures_take_their_animals_response(tmp_path):
    traits = pd.DataFrame({"y": DATA["y"][:15], "animal": ANIMALS[:15]}).iloc[::-1]
    dataset = joined(tmp_path, DATA[["a"]].assign(animal=np.repeat(ANIMALS[:15], 2)), traits)
    np.testing.assert_array_equal(dataset.responses["y"], np.repeat(DATA["y"][:15], 2))
    assert list(dataset.candidates.names) == ["a"]


def test_ids_in_a_header_are_found_in_the_response_file(tmp_path):
    genes = DATA[["a", "b"]].set_axis(ANIMALS).T.reset_index(names="gene")
    dataset = joined(tmp_path, genes, DATA[["y"]].assign(animal=ANIMALS).iloc[ORDER], transpose=True)
    np.testing.assert_array_equal(dataset.responses["y"], DATA["y"])


@pytest.mark.parametrize(
    "shared", [DATA["b"], np.arange(N) % 3, list("FM") * 15, [*ANIMALS[1:], ANIMALS[1]], [*ANIMALS[1:], np.nan]]
)
def test_a_shared_column_in_another_order_that_is_no_id_is_named(tmp_path, shared):
    frame = DATA.assign(tag=shared)
    with pytest.raises(InputError, match="'tag'"):
        joined(tmp_path, frame[["a", "tag"]], frame[["y", "tag"]].iloc[ORDER])
    np.testing.assert_array_equal(joined(tmp_path, frame[["a", "tag"]], frame[["y", "tag"]]).responses["y"], DATA["y"])


@pytest.mark.parametrize("animals", [ANIMALS, ORDER + 1], ids=["tags", "from 1"])
@pytest.mark.parametrize("form", ["mouse_id.csv", "mouse.csv", "mouse.parquet"])
def test_ids_under_two_names_are_never_paired_in_another_order(tmp_path, animals, form):
    name, path = form.split(".")[0], save(tmp_path, DATA[["a"]].assign(animal=animals))

    def response(order, **options):
        traits = DATA[["y"]].set_axis(pd.Index(animals, name=name)).iloc[order]
        (traits.to_csv if form.endswith("csv") else traits.to_parquet)(tmp_path / form)
        return as_dataset(path, "y", reading=ReadingSettings(response=tmp_path / form, **options)).responses["y"]

    np.testing.assert_array_equal(response(np.arange(N)), DATA["y"])
    np.testing.assert_array_equal(response(ORDER, id="animal"), DATA["y"])
    with pytest.raises(InputError, match=f"'animal' in data.csv and '{name}' in {form}"):
        response(ORDER)


def test_row_numbers_are_no_twin_of_a_column_of_ranks(tmp_path):
    traits = DATA[["y"]].assign(**{"": np.arange(1, N + 1)})[["", "y"]]
    dataset = joined(tmp_path, DATA[["a"]].assign(rank=ORDER + 1), traits)
    np.testing.assert_array_equal(dataset.responses["y"], DATA["y"])


@pytest.mark.parametrize("code", [-9, -99])
@pytest.mark.parametrize(
    ("trait", "gaps"), [(np.arange(N) % 2 + 1.0, [4]), (np.exp(DATA["y"]).round(2), [4]), (DATA["y"], [4, 7])]
)
def test_short_codes_for_a_gap_are_not_values(tmp_path, code, trait, gaps):
    expected = np.where(np.isin(np.arange(N), gaps), np.nan, trait)
    frame = DATA.assign(y=expected, a=expected).fillna(code)
    dataset = as_dataset(save(tmp_path, frame), "y")
    np.testing.assert_array_equal(dataset.responses["y"], expected)
    np.testing.assert_array_equal(dataset.candidates.read()[:, 0], expected)
    assert any(f"Read {code} as a code for a gap" in note for note in dataset.notes)
    with pytest.raises(InputError, match=f"column 'y': {code} looks like a code for a gap"):
        as_dataset(frame, "y")


@pytest.mark.parametrize("values", [np.arange(N) - 9, [-9, -9, *range(-7, N - 9)], [-9, *DATA["y"][1:]]])
def test_minus_nine_among_like_numbers_is_a_value(tmp_path, values):
    np.testing.assert_array_equal(read_table(save(tmp_path, DATA.assign(a=values)))["a"], values)


def test_minus_nine_is_judged_against_its_whole_column():
    values = np.arange(-9, N - 9)
    np.testing.assert_array_equal(as_columns(values).take_rows(np.array([0, 20, 21])).read()[:, 0], [-9, 11, 12])
    with pytest.raises(InputError, match="looks like a code"):
        as_columns(np.where(values < 0, -9, values)).take_rows(np.array([0, 20, 21])).read()


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("categories", [[30, 10, 20], [30, None, 20], [0.5, 1.5, 2.5], [True, False, True]])
def test_a_stored_categorical_keeps_its_levels(tmp_path, suffix, categories):
    frame = DATA.assign(batch=pd.Categorical(categories * 10))
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"data.{suffix}")
    stored, held = as_columns(path), as_columns(frame)
    assert stored.levels == {"batch": tuple(sorted({str(each) for each in categories if each is not None}))}
    np.testing.assert_array_equal(stored.read(), held.read())


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, N + 5), pd.Index(ANIMALS), pd.MultiIndex.from_product([["p", "q"], range(15)])]
)
def test_a_stored_index_gives_the_ids(tmp_path, index):
    DATA.set_axis(index).to_parquet(path := tmp_path / "data.parquet")
    assert list(map(str, read_table(path).index)) == list(map(str, index))


def test_a_stored_index_of_named_integers_is_an_id(tmp_path):
    DATA.set_axis(pd.Index(np.arange(N) // 3, name="patient")).to_parquet(path := tmp_path / "data.parquet")
    np.testing.assert_array_equal(as_dataset(path, "y").clusters[:, 0], np.arange(N) // 3)


def test_levels_that_differ_in_case_or_spacing_are_one(tmp_path):
    regions = ["East", "Far West"] * 15
    frame = DATA.assign(region=["EAST", "far  west", *regions[2:]], y=["Yes", "no", "yes"] * 10)
    for source in frame, save(tmp_path, frame), read_table(tmp_path / "data.csv"):
        dataset = as_dataset(source, "y")
        assert dataset.candidates.levels == {"region": ("East", "Far West")}
        np.testing.assert_array_equal(dataset.candidates.read()[:, 2], [0, 1] * 15)
        np.testing.assert_array_equal(dataset.responses["y"], [1, 0, 1] * 10)
        assert sum("'EAST' as 'East'" in note for note in dataset.notes) == 1
    dataset = as_dataset(frame, "y", condition_on="region", cluster="region")
    assert (list(dataset.covariates), list(dataset.clusters[:, 0])) == (["region=Far West"], [0, 1] * 15)


def test_genotypes_keep_their_case():
    assert as_columns(DATA.assign(locus=["AA", "Aa", "aa"] * 10)).levels == {"locus": ("AA", "Aa", "aa")}


def test_a_set_name_cannot_stand_for_two_sets(tmp_path):
    (path := tmp_path / "sets.gmt").write_text("up\t\ta\tb \t\n\ndown\tfrom a paper\tc\nup\t\tb\ta\n")
    assert read_groups(path) == {"up": ["a", "b"], "down": ["c"]}
    path.write_text("up\t\ta\tb\ndown\t\tc\nup\t\td\n")
    with pytest.raises(InputError, match=r"sets\.gmt: Line 3: the set 'up' occurs above"):
        read_groups(path)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(tmp_path, state):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        (-DATA).to_excel(book, sheet_name="Old", index=False)
        DATA.to_excel(book, sheet_name="Data", index=False)
    book = openpyxl.load_workbook(path)
    book["Old"].sheet_state, book.active = state, 1
    book.save(path)
    for sheet, expected in (None, DATA), (1, DATA), ("Old", -DATA):
        np.testing.assert_array_equal(read_table(path, sheet=sheet), expected)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    ("thousands", "marks", "separator"),
    [
        (",", ",.", ","),
        (",", ",.", "\t"),
        (".", ".,", ";"),
        (".", ".,", ","),
        ("space", " ,", ";"),
        ("space", "\u202f,", "\t"),
        ("apostrophe", "'.", ";"),
    ],
)
def test_thousands_marks_are_read_when_they_are_named(tmp_path, thousands, marks, separator, transpose):
    frame = (
        pd.DataFrame({"y": DATA["y"] * 1e4, "a": DATA["a"] * 1e7 + 0.25, "b": ANIMALS}).round(2).rename("s{}".format)
    )
    spelt = frame.astype(object).map(lambda number: f"{number:,}".translate(str.maketrans(",.", marks)))
    path = save(tmp_path, spelt.T if transpose else spelt, sep=separator, index=True)
    np.testing.assert_array_equal(read_table(path, thousands=thousands, transpose=transpose), frame)
    with pytest.raises(InputError, match="--thousands"):
        read_table(path, transpose=transpose)


def test_a_misplaced_thousands_mark_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Line 2, column 'a': '1,5' is not a number"):
        read_table(save(tmp_path, DATA.assign(a=["1,5", *["1,500"] * (N - 1)])), thousands=",")


def test_a_sheets_own_numbers_ignore_the_marks_of_its_text(tmp_path):
    DATA.assign(a=[1.234, "1.234,5"] * 15).to_excel(path := tmp_path / "book.xlsx", index=False)
    np.testing.assert_array_equal(read_table(path, thousands=".")["a"], [1.234, 1234.5] * 15)


def test_infinity_typed_into_a_sheet_is_an_error(tmp_path):
    DATA.assign(a=["Infinity", *DATA["a"][1:]]).to_excel(path := tmp_path / "book.xlsx", index=False)
    with pytest.raises(InputError, match="column 'a': inf is not a finite number"):
        read_table(path)


def test_ranks_that_happen_to_equal_the_ids_are_not_joined_on(tmp_path):
    path, ranks = save(tmp_path, DATA[["a"]].assign(id=np.arange(N))), pd.DataFrame({"rank": ORDER})
    alone = as_dataset(path, reading=ReadingSettings(response=save(tmp_path, ranks, "ranks.csv")))
    np.testing.assert_array_equal(alone.responses["rank"], ORDER)
    reading = ReadingSettings(response=save(tmp_path, ranks.assign(y=DATA["y"]), "traits.csv"))
    np.testing.assert_array_equal(as_dataset(path, "y", condition_on="rank", reading=reading).responses["y"], DATA["y"])


@pytest.mark.parametrize("stray", ["Zu\u0308rich", "Ｚüｒｉｃｈ", "Zürich.", "zürich\xa0"])
def test_a_level_is_the_same_however_it_was_typed(stray):
    columns = as_columns(DATA.assign(town=[stray, *["Bern", "Zürich"] * 14, "Bern"]))
    assert columns.levels == {"town": ("Bern", "Zürich")}
    np.testing.assert_array_equal(columns.read()[:, 3], [1, 0] * 15)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("{:04d}", "{}"), ("{}", "{:06d}"), ("m{}", "M{}"), ("Zoë {}", "Zoe\u0308\xa0{}")]
)
def test_ids_are_the_same_however_they_were_typed(tmp_path, ours, theirs):
    ours, theirs = (list(map(spelling.format, range(985, 985 + N))) for spelling in (ours, theirs))
    dataset = joined(tmp_path, DATA[["a"]].assign(id=ours), DATA[["y"]].assign(id=theirs).iloc[ORDER])
    np.testing.assert_array_equal(dataset.responses["y"], DATA["y"])


@pytest.mark.parametrize("twins", [["m", "M"], ["07", "7"]])
def test_ids_that_only_their_spelling_tells_apart_stay_apart(tmp_path, twins):
    frame = DATA.assign(id=[*twins, *ANIMALS[2:]])
    dataset = joined(tmp_path, frame[["id", "a"]], frame[["id", "y"]][1:])
    np.testing.assert_array_equal(dataset.responses["y"], [np.nan, *DATA["y"][1:]])


def test_a_column_of_means_is_no_observation(tmp_path):
    genes = DATA.rename("s{}".format).T.assign(mean=DATA.mean())
    with pytest.raises(InputError, match=r"The id 'mean'.* names a summary"):
        read_table(save(tmp_path, genes, index=True), transpose=True)


@pytest.mark.parametrize(
    ("dates", "is_noted"),
    [
        (44197 + ORDER, True),
        (44197 - np.arange(N), False),
        ([f"{day}/{month}/2020" for month in (1, 2, 3) for day in range(1, 11)], True),
        ([f"{day + 1}/1/2020" for day in ORDER], False),
    ],
)
def test_dates_that_cannot_put_the_rows_in_order_are_noted(tmp_path, dates, is_noted):
    dataset = as_dataset(save(tmp_path, DATA.assign(date=dates)), "y")
    assert any("may not be that of time" in note for note in dataset.notes) == is_noted


def test_groups_may_end_their_rows_with_a_separator(tmp_path):
    (path := tmp_path / "groups.csv").write_text("variable,group\na,up,\nb,up,\nc,down,\n")
    assert read_groups(path) == {"up": ["a", "b"], "down": ["c"]}


def test_positions_with_thousands_marks_are_not_taken_for_text(tmp_path):
    places = pd.DataFrame({"name": ["a", "b"], "pos": ["1,000,003", "2,000,006"]})
    with pytest.raises(InputError, match="Line 2, column 'pos': '1,000,003' is not a number"):
        as_columns(DATA, save(tmp_path, places))
