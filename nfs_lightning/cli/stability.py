"""Whether `nfs select` measures stability unasked. The data's size decides, and no clock, so that runs reproduce."""

from nfs_lightning.data.dataset import Dataset

SUBSAMPLES = 20
MOST_ROWS, MOST_CELLS, MOST_PRODUCTS = 20_000, 3_000_000, 1_000_000_000
"""Over all targets and quantiles. A ridge on n rows and p columns takes n·p·min(n, p) products."""
FEWEST_ROWS, ROWS_PER_COVARIATE = 30, 5
"""With less, a subsample might be too small for a model that all the rows allow."""


def default_subsamples(dataset: Dataset, quantiles: int) -> int:
    """Some if they take seconds, and otherwise none."""
    counts, columns = [len(dataset.usable_rows(target)[0]) for target in dataset.responses], dataset.candidates.shape[1]
    rows = sum(counts) * quantiles
    products = rows * columns * min(max(counts), columns)
    is_quick = rows <= MOST_ROWS and rows * columns <= MOST_CELLS and products <= MOST_PRODUCTS
    has_room = min(counts) >= FEWEST_ROWS + ROWS_PER_COVARIATE * dataset.covariates.shape[1]
    return SUBSAMPLES if is_quick and has_room else 0
