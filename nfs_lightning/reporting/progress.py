"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

Progress = Callable[[int, int], None]
"""Called with the number of steps done, and their total."""


@contextmanager
def progress_bar(shown: bool) -> Iterator[Progress | None]:
    """The callback that moves a bar on standard error, or None if none is `shown`. Each target starts it afresh."""
    if not shown:
        yield None
        return
    bar = tqdm(bar_format="Fitting…", leave=False)

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar.total is None or done < bar.n:
            bar.close()
            bar = tqdm(desc="Testing", initial=done, total=total, unit="", leave=False)
        bar.update(done - bar.n)

    try:
        yield advance
    finally:
        bar.close()
