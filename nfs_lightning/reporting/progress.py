"""The progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from nfs_lightning.pipelines.testing import Progress


@contextmanager
def progress_bar(shown: bool) -> Iterator[Progress | None]:
    """The callback that moves a bar on standard error, or None if none is `shown`. Each target starts it afresh."""
    if not shown:
        yield None
        return
    with tqdm(desc="Fitting", bar_format="{desc}…", leave=False) as bar:

        def advance(done: int, total: int) -> None:
            if bar.total is None or done < bar.n:
                bar.desc, bar.bar_format, bar.initial = "Testing", None, done
                bar.reset(total)
                bar.n = bar.last_print_n = done
            bar.update(done - bar.n)

        yield advance
