"""Text files and workbooks, as people save them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nfs_lightning.data.files import formats
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.reading import read_table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

N = 30


def sample():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(N, 3)).round(4), columns=["y", "a", "b"])
    frame.loc[3, "a"] = np.nan
    return frame.assign(sex=random.choice(["M", "F"], N)).set_axis(pd.Index([f"s{i}" for i in range(N)], name="mouse"))


CLEAN = sample().to_csv(lineterminator="\n")


def read(folder, text, **options):
    path = folder / "data.csv"
    path.write_bytes(text.encode())
    return as_dataset(path, reading=ReadingSettings(**{"target": "y", **options}))


def assert_is_sample(dataset):
    frame = sample()
    assert list(dataset.candidates.names) == ["a", "b", "sex"]
    assert list(dataset.candidates.ids) == list(frame.index)
    assert dataset.candidates.levels == {"sex": ("F", "M")}
    np.testing.assert_allclose(dataset.candidates.read(), frame[["a", "b"]].assign(sex=1.0 * (frame["sex"] == "M")))
    np.testing.assert_allclose(dataset.responses.iloc[:, 0], frame["y"])


def with_cell(row, column, cell):
    frame = sample().reset_index().astype(object)
    frame.loc[row, column] = cell
    return frame.to_csv(index=False)


FORMS = {
    "clean": CLEAN,
    "tabs": sample().to_csv(sep="\t"),
    "spaces": sample().to_csv(sep=" ", na_rep="NA"),
    "decimal commas": sample().to_csv(sep=";", decimal=","),
    "quoted decimal commas": sample().to_csv(decimal=","),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "title": "Results, spring term\n\n# made on 2024-01-31\n" + CLEAN,
    "padded title": "Results,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("s5,", "\ns5,") + ",,,,\n\n",
    "footer": CLEAN + "\nSource: the lab,,,,\n",
    "total": CLEAN + "Total,1.5,2.5,3.5,\n",
    "unlabelled totals": CLEAN + ",{},{},{},\n".format(*sample()[["y", "a", "b"]].sum()),
    "rounded means": CLEAN + "Overall,{:.3f},{:.3f},{:.3f},\n".format(*sample()[["y", "a", "b"]].mean()),
    "short header": sample().to_csv(index_label=False),
    "unnamed index": sample().rename_axis(None).to_csv(),
    "counter and id": sample().reset_index().to_csv(),
    "padding": CLEAN.replace(",", " , "),
    "all quoted": sample().to_csv(quoting=1),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("sex,", "sex"),
    "target in capitals": CLEAN.replace(",y,", ",Y,"),
    "commented header": "# " + CLEAN,
    "minus sign": CLEAN.replace("-", "−"),
    "gap code": with_cell(3, "a", -99.99),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_result(tmp_path, form):
    assert_is_sample(read(tmp_path, FORMS[form]))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(tmp_path, suffix):
    sample().to_csv(path := tmp_path / f"data.csv.{suffix}")
    assert_is_sample(as_dataset(path, reading=ReadingSettings(target="y")))


def test_workbook_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        sample().to_excel(book, sheet_name="Data", startrow=2, startcol=1)
        sample().assign(y=lambda frame: -frame["y"]).to_excel(book, sheet_name="Negated")
    first = as_dataset(path, reading=ReadingSettings(target="y"))
    assert_is_sample(first)
    assert any("'Negated'" in note for note in first.notes)
    for sheet in "negated", 2:
        np.testing.assert_allclose(read_table(path, sheet=sheet)["y"], -sample()["y"])
    with pytest.raises(InputError, match=r"no sheet 'Other'.*'Data'"):
        read_table(path, sheet="Other")


def test_a_cover_sheet_is_not_taken_for_the_data(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["mice", "2024"]}).to_excel(book, sheet_name="Cover")
        sample().to_excel(book, sheet_name="Data")
    with pytest.raises(InputError, match="'Data' with --sheet"):
        read_table(path)


FAULTS = {
    "Line 6, column 'a': 'oops' is not a number": with_cell(4, "a", "oops"),
    "Line 6, column 'y': '#DIV/0!' is not a number": with_cell(4, "y", "#DIV/0!"),
    "Line 2, column 'b': '0.6404 kg' is not": sample().assign(b=lambda frame: frame["b"].map("{} kg".format)).to_csv(),
    "Row 's4', column 'b': inf is not a finite": with_cell(4, "b", np.inf),
    "Line 6, column 'mouse': the id 's1' is a duplicate of line 3": with_cell(4, "mouse", "s1"),
    "Line 6, column 'mouse': the id is empty": with_cell(4, "mouse", ""),
    "Columns 3 and 4 are both named 'a'": CLEAN.replace(",b,", ",a,"),
    "Line 6 has 6 cells where the table has 5": CLEAN.replace("s4,", "s4,1,"),
    "Line 6 opens a quotation mark": with_cell(4, "sex", "QUOTE").replace("QUOTE", '"M'),
    "Line 3 opens a quotation mark": sample().assign(sex=["M", "Q", "Q"] * 10).to_csv().replace("Q", '"M'),
    "Line 2 has words above the numbers, like units": CLEAN.replace("\ns0,", "\n,kg,cm,cm,\ns0,"),
    "a second row of names: 'y', 'a', 'b'": "Animal,Trait,Assay,Assay,Animal\n" + CLEAN,
    "The id 'Total', in line 2, names a summary": CLEAN.replace("\ns0,", "\nTotal,1,2,3,\ns0,"),
    "The id 'Mean', in line 32, names a summary": CLEAN + "Mean,1,2,3,\nSD,4,5,6,\n",
    "Too few rows: 10": sample().head(10).to_csv(),
    "'y' is constant": sample().assign(y=1).to_csv(),
    "Did you mean 'yy'": CLEAN.replace(",y,", ",yy,"),
    "no rows of data": "",
    "no candidate columns": sample()[["y"]].to_csv(),
    "decimals or thousands": "y;a\n" + "".join(f"{i};1.{i + 100}\n" for i in range(N)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named_in_one_line(tmp_path, message):
    with pytest.raises(InputError) as error:
        read(tmp_path, FAULTS[message])
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_options_settle_what_the_errors_ask(tmp_path):
    assert_is_sample(read(tmp_path, with_cell(3, "a", "lost"), na_values="lost"))
    assert_is_sample(read(tmp_path, with_cell(3, "a", "-7.0"), na_values=[-7]))
    assert read(tmp_path, FAULTS["decimals or thousands"], decimal=".").candidates.read()[0, 0] == 1.1
    assert list(read(tmp_path, CLEAN.replace(",b,", ",a,"), exclude="a").candidates.names) == ["sex"]


@pytest.mark.parametrize("summary", ["sum", "mean"])
@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_a_last_row_of_totals_is_known_by_its_numbers(tmp_path, summary, form):
    numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 4)), columns=list("yabc"))
    numbers.iloc[3, 1] = np.nan
    saved = pd.concat([numbers, numbers.agg([summary])], ignore_index=True).round(3)
    (saved.to_excel if form == "xlsx" else saved.to_csv)(path := tmp_path / f"data.{form}", index=False)
    frame = read_table(path)
    np.testing.assert_array_equal(frame, numbers.round(3))
    assert any("totals or means" in note for note in frame.attrs["reading_notes"])


def test_an_ordinary_last_row_near_the_means_is_kept(tmp_path):
    counts = pd.DataFrame(np.random.default_rng(0).binomial(2, [0.02, 0.5, 0.5], (N, 3)), columns=list("yab"))
    counts.iloc[-1] = counts.mean().round()
    counts.to_csv(path := tmp_path / "data.csv", index=False)
    assert len(read_table(path)) == N


@pytest.mark.parametrize("part", ["response", "covariate_file", "annotations"])
@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (FAULTS["decimals or thousands"], "Save plain numbers"),
        (FAULTS["Line 6 has 6 cells where the table has 5"], "Correct it"),
        (FAULTS["Line 2 has words above the numbers, like units"], "Keep one row"),
        (CLEAN + CLEAN, "Keep one"),
    ],
    ids=["marks", "cells", "units", "tables"],
)
def test_a_further_files_error_has_a_remedy_that_needs_no_option(tmp_path, part, text, remedy):
    (further := tmp_path / "further.csv").write_text(text)
    with pytest.raises(InputError, match=rf"further.csv: .*{remedy}.*n the main file, .*--"):
        read(tmp_path, CLEAN, **{part: str(further)})


def test_a_cell_may_span_lines(tmp_path):
    assert_is_sample(read(tmp_path, sample().assign(remark="one\n\ntwo").to_csv(), exclude="remark"))


def test_stacked_tables_name_the_lines_to_use(tmp_path):
    text = f"First\n{CLEAN}\nSecond\n{CLEAN}"
    with pytest.raises(InputError, match=r"line 34.*--lines 2-32"):
        read(tmp_path, text)
    assert_is_sample(read(tmp_path, text, lines="2-32"))
    assert_is_sample(read(tmp_path, text, lines="34-"))


def test_a_gap_code_is_noted_but_not_found_among_like_numbers(tmp_path):
    assert any("-99.99" in note for note in read(tmp_path, FORMS["gap code"]).notes)
    wide_ranging = sample().assign(a=np.linspace(-500, 500, N))
    wide_ranging.loc["s9", "a"] = -99.99
    assert read(tmp_path, wide_ranging.to_csv()).candidates.read()[9, 0] == -99.99


def test_numbers_without_a_header_lose_no_row(tmp_path):
    values = np.random.default_rng(0).normal(size=(N, 4))
    np.savetxt(path := tmp_path / "data.txt", values)
    dataset = as_dataset(path, reading=ReadingSettings(target="-1"))
    np.testing.assert_array_equal(dataset.candidates.read(), values[:, :3])


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_variables_in_rows(tmp_path, options):
    frame = sample().T.map(lambda cell: str(cell).replace(".", options.get("decimal", ".")))
    frame.insert(0, "description", ["the response", "one gene", "another", "as recorded"])
    assert_is_sample(read(tmp_path, frame.to_csv(**options), transpose=True))


def test_other_encodings_and_oversized_files_are_refused(tmp_path, monkeypatch):
    sample().to_csv(path := tmp_path / "data.csv", encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_table(path)
    sample().to_csv(packed := tmp_path / "data.csv.gz")
    monkeypatch.setattr(formats, "LARGEST_TEXT", packed.stat().st_size + 1)
    for file in path, packed:
        with pytest.raises(InputError, match="over the limit"):
            read_table(file)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    names=st.lists(st.text('xyzé<=, ;"', max_size=5).map("v{}_".format), min_size=1, max_size=5, unique=True),
    marks=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", ".")]),
    scale=st.sampled_from([1e-9, 1, 1e9]),
    gaps=st.floats(0, 0.3),
)
def test_what_pandas_writes_is_read_back_exactly(tmp_path_factory, names, marks, scale, gaps):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(scale * random.normal(size=(N, len(names))), sample().index, names)
    frame = frame.mask(random.random(frame.shape) < gaps)
    frame.to_csv(path := tmp_path_factory.mktemp("text") / "data.csv", sep=marks[0], decimal=marks[1])
    pd.testing.assert_frame_equal(read_table(path), frame, check_exact=True, check_names=False, check_index_type=False)


def test_reading_does_not_import_torch():
    code = "import sys, nfs_lightning.data.inputs; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
