"""Whether `nfs select` measures stability unasked. The data's size decides, and no clock, so that runs reproduce."""

from nfs_lightning.data.dataset import MINIMUM_ROWS, Dataset
from nfs_lightning.settings.select import SelectSettings

SUBSAMPLES = 20
MOST_ROWS, MOST_CELLS, MOST_PRODUCTS = 20_000, 3_000_000, 1_000_000_000
"""Over all targets and quantiles. A ridge on n rows and p columns takes n·p·min(n, p) products."""
SPARE_TAIL_ROWS = 4
"""A subsample needs a row beyond the quantile for each covariate, and this many more."""


def default_subsamples(dataset: Dataset, settings: SelectSettings) -> int:
    """Some if they take seconds and have rows enough for a model, and otherwise none."""
    counts, columns = [len(dataset.usable_rows(target)[0]) for target in dataset.responses], dataset.candidates.shape[1]
    rows = sum(counts) * len(settings.quantiles)
    products = rows * columns * min(max(counts), columns)
    is_quick = rows <= MOST_ROWS and rows * columns <= MOST_CELLS and products <= MOST_PRODUCTS
    drawn = settings.subsample_share * min(counts)
    tail = drawn * min(min(quantile, 1 - quantile) for quantile in settings.quantiles)
    has_room = drawn >= MINIMUM_ROWS and tail >= dataset.covariates.shape[1] + SPARE_TAIL_ROWS
    return SUBSAMPLES if is_quick and has_room else 0
