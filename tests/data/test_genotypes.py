"""PLINK's files."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from pgenlib import PgenWriter

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.data.reading import read_columns, read_table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

N = 40
RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.binomial(2, [0.5, 0.3, 0.02, 0.97, 0.4], (N, 5)).astype(float)
COUNTS[3, 0] = COUNTS[10:18, 4] = np.nan
TRAIT, ORDER = RANDOM.normal(size=N).round(3), RANDOM.permutation(N)
SAMPLES = pd.DataFrame(
    {
        "FID": [f"f{i // 4}" if i < 8 else i // 4 for i in range(N)],
        "IID": [f"{i:03}" for i in range(N)],
        "PAT": 0,
        "MAT": 0,
        "SEX": [0, *[1, 2, 2] * 13],
        "PHENOTYPE": [-9, 0, *[1, 2] * 19],
    }
)
CASES = [np.nan, np.nan, *[0, 1] * 19]
VARIANTS = pd.DataFrame(
    {"chromosome": [*"1122X"], "position": [10, 20, 5, 7, 99], "allele": [*"ACGTA"]}, [f"rs{i}" for i in range(5)]
)


def save(frame, path, separator="\t", **options):
    frame.to_csv(path, sep=separator, index=False, na_rep="NA", **options)
    return path


def write_bed(folder, counts=COUNTS, samples=SAMPLES, variants=VARIANTS):
    to_bed(path := folder / "study.v1.bed", counts)
    save(samples, path.with_suffix(".fam"), " ", header=False)
    bim = variants.assign(name=variants.index, cm=0, other="N")[
        ["chromosome", "name", "cm", "position", "allele", "other"]
    ]
    save(bim, path.with_suffix(".bim"), " ", header=False)
    return path


def write_pgen(folder, counts=COUNTS, samples=SAMPLES, variants=VARIANTS):
    with PgenWriter(bytes(path := folder / "study.v1.pgen"), *counts.shape, False, dosage_present=True) as writer:
        writer.append_dosages_batch(np.nan_to_num(counts.T, nan=-9).copy())
    save(samples.rename(columns={"FID": "#FID"}), path.with_suffix(".psam"))
    lines = [f"{at}\t{position}\t{name}\tN\t{allele}" for name, at, position, allele in variants.itertuples()]
    path.with_suffix(".pvar").write_text("\n".join(["##fileformat=VCFv4.2", "#CHROM\tPOS\tID\tREF\tALT", *lines, ""]))
    return path


def write_raw(folder, samples=SAMPLES):
    counts = pd.DataFrame(COUNTS, columns=VARIANTS.index + "_" + VARIANTS["allele"])
    return save(samples.join(counts), folder / "study.raw", " ")


@pytest.mark.parametrize("write", [write_bed, write_pgen, write_raw])
def test_genotypes_are_the_only_candidates(tmp_path, write):
    dataset = as_dataset(write(tmp_path), "phenotype", condition_on="sex", cluster="FID")
    candidates, rows, columns = dataset.candidates, np.array([7, 3, 12]), np.array([4, 0])
    assert list(candidates.ids) == list(SAMPLES["IID"])
    np.testing.assert_array_equal(candidates.read(), COUNTS)
    np.testing.assert_array_equal(candidates.take_rows(rows).read(columns), COUNTS[rows][:, columns])
    np.testing.assert_array_equal(dataset.responses["PHENOTYPE"], CASES)
    np.testing.assert_array_equal(dataset.covariates["SEX"], [np.nan, *SAMPLES["SEX"][1:]])
    assert np.bincount(dataset.clusters[:, 0]).tolist() == [4] * 10

    expected = VARIANTS.assign(frequency=np.nanmean(COUNTS, axis=0) / 2)
    if write is write_raw:
        expected = expected[["allele", "frequency"]].set_axis(["rs0_A", "rs1_C", "rs2_G", "rs3_T", "rs4_A"])
    pd.testing.assert_frame_equal(candidates.annotations, expected)
    assert list(candidates.names) == list(expected.index)


def test_dosages_are_not_rounded(tmp_path):
    dosages = np.random.default_rng(0).uniform(0, 2, COUNTS.shape)
    np.testing.assert_allclose(as_columns(write_pgen(tmp_path, dosages)).read(), dosages, atol=1e-4)


@pytest.mark.parametrize("write", [write_bed, write_pgen])
def test_a_genotype_file_is_never_held_whole(tmp_path, write):
    counts = np.random.default_rng(0).integers(3, size=(4000, 4000)).astype(np.float32)
    samples = pd.DataFrame({"FID": 0, "IID": range(4000), "PAT": 0, "MAT": 0, "SEX": 1, "y": np.arange(4000) / 7})
    variants = pd.DataFrame({"chromosome": 1, "position": range(4000), "allele": "A"}).rename("rs{}".format)
    path = write(tmp_path, counts, samples.rename(columns={"y": "PHENOTYPE"}), variants)
    tracemalloc.start()
    block = as_dataset(path, "PHENOTYPE", reading=ReadingSettings(max_missing=0.1)).candidates.read(slice(50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(block, counts[:, :50])
    assert peak < counts.nbytes / 3


@pytest.mark.parametrize("write", [write_bed, write_pgen])
def test_variants_without_an_id_of_their_own_are_named_by_place(tmp_path, write):
    path = write(tmp_path, variants=VARIANTS.set_axis([".", "twice", "twice", "rs3", "rs4"]))
    columns, notes = read_columns(path, ReadingSettings())
    assert list(columns.names) == ["1:10:N:A", "1:20:N:C", "2:5:N:G", "rs3", "rs4"]
    assert any("Named 3 variants by place" in note for note in notes)


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("ids", [["#FID", "IID"], ["FID", "IID"], ["#IID"], ["fid", "iid"]])
def test_phenotype_and_covariate_files_are_joined_by_iid(tmp_path, ids, separator):
    labels = pd.DataFrame({name: SAMPLES["IID"] if "IID" in name.upper() else ORDER + 500 for name in ids})
    traits = labels.assign(y=[-9, *TRAIT[1:]], sick=SAMPLES["PHENOTYPE"], flag=[0, 1] * 20).iloc[ORDER]
    known = labels.assign(doses=np.arange(N) % 3, site=["NONE", *"uvv" * 13]).iloc[:0:-1]
    files = {
        "response": save(traits, tmp_path / "study.pheno", separator),
        "covariate_file": save(pd.concat([known, known[:1].assign(**{ids[-1]: "x"})]), tmp_path / "study.cov"),
    }
    reading = ReadingSettings(target=("y", "sick", "flag"), condition_on=("doses", "site"), **files)
    dataset = as_dataset(write_bed(tmp_path), reading=reading)
    np.testing.assert_array_equal(dataset.responses.T, [[np.nan, *TRAIT[1:]], CASES, [0, 1] * 20])
    np.testing.assert_array_equal(dataset.covariates[1:].T, [np.arange(1, N) % 3, [0, 1, 1] * 13])
    assert dataset.covariates.iloc[0].isna().all()
    assert sum("2 is a case" in note for note in dataset.notes) == 1
    np.testing.assert_array_equal(read_table(tmp_path / "study.v1.bed", target="sick", **files)["sick"], CASES)


def test_none_is_no_level(tmp_path):
    traits = SAMPLES[["FID", "IID"]].assign(site=["NONE", *"uvv" * 13])
    assert as_columns(save(traits, tmp_path / "study.cov")).levels == {"site": ("u", "v")}


def test_families_may_use_the_same_iids(tmp_path):
    samples = SAMPLES.assign(IID=np.arange(N) % 4)
    traits = save(samples[["FID", "IID"]].assign(y=TRAIT).iloc[ORDER], tmp_path / "study.pheno")
    dataset = as_dataset(write_bed(tmp_path, samples=samples), "y", reading=ReadingSettings(response=traits))
    assert dataset.candidates.ids[5] == "f1 1"
    np.testing.assert_array_equal(dataset.responses["y"], TRAIT)


def test_other_tables_keep_their_ones_and_twos(tmp_path):
    traits = save(pd.DataFrame({"id": SAMPLES["IID"], "y": np.arange(N) % 3}), tmp_path / "traits.tsv")
    dataset = as_dataset(write_bed(tmp_path), "y", reading=ReadingSettings(response=traits))
    np.testing.assert_array_equal(dataset.responses["y"], np.arange(N) % 3)


def test_a_retest_finds_its_rows_in_another_genotype_file(tmp_path):
    later = as_columns(write_pgen(tmp_path, COUNTS[ORDER[1:]], SAMPLES.iloc[ORDER[1:]]))
    aligned = align_rows(later, list(SAMPLES["IID"]), N)
    np.testing.assert_array_equal(aligned.read(), np.where(np.arange(N)[:, None] == ORDER[0], np.nan, COUNTS))
    assert list(aligned.annotations["position"]) == list(VARIANTS["position"])


@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        ({"min_maf": 0.1}, ["rs0", "rs1", "rs4"]),
        ({"max_missing": 0.2}, ["rs0", "rs1", "rs2", "rs3", "rs4"]),
        ({"max_missing": 0}, ["rs1", "rs2", "rs3"]),
        ({"min_maf": 0.1, "max_missing": 0.1}, ["rs0", "rs1"]),
    ],
)
def test_filters_leave_out_rare_and_poorly_called_variants(tmp_path, filters, kept):
    path = write_bed(tmp_path)
    dataset = as_dataset(path, "PHENOTYPE", reading=ReadingSettings(**filters))
    assert list(dataset.candidates.names) == list(dataset.candidates.annotations.index) == kept
    assert sum(int(note.split()[2]) for note in dataset.notes if note.startswith("Left out")) == 5 - len(kept)
    assert list(read_table(path, **filters).filter(like="rs")) == kept


@pytest.mark.parametrize(
    ("name", "flag"), [("a.vcf", "--vcf"), ("a.VCF.gz", "--vcf"), ("a.bcf", "--bcf"), ("a.bgen", "--bgen")]
)
def test_other_genotype_formats_get_the_command_that_converts_them(tmp_path, name, flag):
    (tmp_path / name).write_bytes(b"\xff")
    with pytest.raises(InputError, match=f"plink2 {flag} {name} .*--make-pgen"):
        as_columns(tmp_path / name)


@pytest.mark.parametrize(
    ("write", "suffix", "damage", "message"),
    [
        (write_bed, ".bim", None, "needs study.v1.bim in the same folder"),
        (write_pgen, ".psam", None, "needs study.v1.psam in the same folder"),
        (write_bed, ".bed", lambda content: content[:-3], "length is wrong"),
        (write_bed, ".fam", lambda content: content[:-4], "6 columns, but not in the line '9 039 0 0"),
        (write_bed, ".fam", lambda content: b"", "study.v1.fam is empty"),
        (write_pgen, ".pgen", lambda content: content[:20], "cannot be read"),
        (write_pgen, ".psam", lambda content: content.rsplit(b"\n", 2)[0], "40 samples, and its .psam file lists 39"),
        (write_raw, ".raw", lambda content: content.replace(b" NA ", b" ? ", 1), "Line 5, column 'rs0_A': '.' is not"),
    ],
)
def test_a_missing_or_damaged_part_is_named(tmp_path, write, suffix, damage, message):
    path = write(tmp_path)
    part = path.with_suffix(suffix)
    part.write_bytes(damage(part.read_bytes())) if damage else part.unlink()
    with pytest.raises(InputError, match=message):
        as_columns(path)


@pytest.mark.parametrize(("write", "package"), [(write_bed, "bed_reader"), (write_pgen, "pgenlib")])
def test_a_missing_package_names_the_extra(tmp_path, monkeypatch, write, package):
    path = write(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=r"pip install 'nfs-lightning\[genetics\]'"):
        as_columns(path)
