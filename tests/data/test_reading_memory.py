import gzip

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.data import memory
from nfs_lightning.data.files import delimited
from nfs_lightning.data.files.compact import CompactMatrix
from nfs_lightning.data.files.formats import load_file
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

CAPS = {
    "machine": {"proc/meminfo": "MemTotal: 9000000 kB\nMemAvailable: 97000 kB\nSwapFree: 656 kB\n"},
    "ulimit -v": {"proc/self/limits": "Max address space  1124000000  unlimited  bytes\n"},
    "ulimit -d": {"proc/self/limits": "Max data size  612000000  unlimited  bytes\nMax address space  unlimited\n"},
    "a parent group": {
        "proc/self/cgroup": "0::/job/step\n",
        "cgroup/job/step/memory.max": "max\n",
        "cgroup/job/memory.max": "300000000\n",
        "cgroup/job/memory.stat": "anon_thp 7\nanon 200000000\nfile 90000000\n",
    },
    "an old container": {
        "proc/self/cgroup": "5:cpu:/elsewhere\n4:memory:/unmounted/name\n",
        "cgroup/memory/memory.limit_in_bytes": "300000000\n",
        "cgroup/memory/memory.stat": "rss 5\ntotal_rss 200000000\n",
    },
}
"""Each leaves 100 MB."""


@pytest.fixture
def cap(tmp_path, monkeypatch):
    def apply(files):
        for name, text in {"proc/self/status": "VmSize:\t1000000 kB\nVmData:\t500000 kB\n", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(memory, "PROCESSES", tmp_path / "proc")
        monkeypatch.setattr(memory, "CONTROL_GROUPS", tmp_path / "cgroup")

    return apply


@pytest.mark.parametrize("kind", CAPS)
def test_each_cap_is_heeded(cap, kind):
    cap(CAPS[kind])
    memory.require_memory(99e6, "This", "Do less.")
    with pytest.raises(InputError, match=r"^This needs about 101 MB of memory, and 100 MB is available\. Do less\.$"):
        memory.require_memory(101e6, "This", "Do less.")


def test_a_table_that_cannot_fit_is_refused_at_its_first_rows(cap):
    cap(CAPS["machine"])
    blocks = iter([np.zeros((1, 1000))] * 2)
    with pytest.raises(InputError, match="60,000 × 1,000 numbers needs about 120 MB"):
        CompactMatrix(blocks, (60_000, 1000))
    assert len(list(blocks)) == 1


def test_text_that_cannot_fit_is_refused(cap, tmp_path):
    (tmp_path / "data.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    cap(CAPS["machine"])
    with pytest.raises(InputError, match=r"data\.csv\.gz: Reading this text needs .* Use Parquet"):
        nfs.read_table(tmp_path / "data.csv.gz")


def test_a_selection_that_cannot_fit_is_refused(cap):
    cap(CAPS["machine"])
    x = np.broadcast_to(np.arange(1000.0)[:, None], (1000, 30_000))
    with pytest.raises(InputError, match="Selecting among 30,000 terms on 1,000 rows needs about"):
        nfs.select(x, np.arange(1000.0) % 7, cluster="none")


def test_strips_are_exact_and_widen_only_where_they_must():
    generator = np.random.default_rng(0)
    values = generator.choice([0, 1, 2, np.nan], (50, 640))
    values[:, 0], values[30, 100], values[49, 639] = generator.standard_normal(50), 70_001, 1e300
    matrix = CompactMatrix(np.array_split(values, 7), values.shape)
    rows, columns = generator.permutation(50), generator.permutation(640)
    np.testing.assert_array_equal(matrix.read(rows, columns), values[np.ix_(rows, columns)])
    assert sum(strip.nbytes for strip in matrix.strips) == 50 * 10 * (61 * 2 + 4 + 2 * 8)


@pytest.mark.parametrize("batch", [1, 40, 2**18])
@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
def test_batches_read_as_pandas_does(tmp_path, monkeypatch, batch, separator, decimal):
    generator, path = np.random.default_rng(0), tmp_path / "data.csv"
    frame = pd.DataFrame(generator.standard_normal((40, 3)), columns=[*"abc"]).mask(generator.random((40, 3)) < 0.1)
    frame["late"] = [*["01", "1"] * 15, *["x", "y", "z", "w", "v"] * 2]
    frame["quoted"] = generator.choice(["a,b;c", 'say "d"'], 40)
    frame["count"] = [*range(39), 2**40 + 1]
    frame.to_csv(path, sep=separator, decimal=decimal, index=False)
    monkeypatch.setattr(delimited, "BATCH_CELLS", batch)
    table = load_file(path, ReadingSettings())
    for position, (_, column) in enumerate(frame.items()):
        cells = table.cells(position) if column.dtype.kind == "O" else pd.Series(table.variable(position).values)
        pd.testing.assert_series_equal(cells, column, check_names=False, check_dtype=False, check_exact=True)


def test_a_long_row_is_not_made_good_by_a_short_one(tmp_path):
    (tmp_path / "data.csv").write_text("a,b,c\n" + "1,2,3\n" * 10 + "1,2,3,4\n1,2\n" + "1,2,3\n" * 10)
    with pytest.raises(InputError, match="Line 12 has 4 cells where the table has 3"):
        nfs.read_table(tmp_path / "data.csv")
