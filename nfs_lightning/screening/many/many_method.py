"""The screen of many responses, step by step."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.runtime.blocks import Share, core_pool, cores_for, read_block, split
from nfs_lightning.runtime.checkpoint import FilePath, State
from nfs_lightning.screening.basis.variables import is_categorical
from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.job import Job
from nfs_lightning.screening.many.many_result import ManyModel, ManyResult
from nfs_lightning.screening.many.pair_filter import promising_pairs
from nfs_lightning.screening.many.response_batch import ResponseBatch
from nfs_lightning.screening.many.windows import Windows
from nfs_lightning.screening.method import journalled, origin_of
from nfs_lightning.screening.retest import new_columns
from nfs_lightning.screening.scores.effects import effects
from nfs_lightning.screening.scores.features import Features, features_at_once
from nfs_lightning.screening.scores.omnibus import SHAPES, omnibus
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ManySettings

MOST_TOGETHER = 256
CHANCE_PAIRS, STRICTEST = 1000, 1e-4
"""The automatic threshold lets this many pairs through by chance, within its bounds."""
MEASURES = ["p_value", "effect", "effect_se", "slope", "slope_se", "shape", "n"]


def run_many(
    dataset: Dataset, annotations: pd.DataFrame, settings: ManySettings, job: Job, resume_dir: FilePath | None
) -> ManyResult:
    """Screen the candidates for all the responses, which these `annotations` describe."""
    require(not dataset.classes, f"{listed(list(dataset.classes))} holds several classes: use screen for that.")
    windows = Windows(dataset.candidates, annotations, settings.window)
    data = DiversifiedFactorDataModule(
        dataset,
        n_factors=settings.n_factors,
        seed=settings.seed,
        serial=settings.serial,
        background=settings.background != "never",
        share=job.work.team,
    )
    job = replace(job, work=journalled(resume_dir, data, settings, job))
    run_id = job.begin(counted(len(annotations), "response"))

    # 1. The factors, which serve every response. From here on, each process works alone on its own batches.
    data = data.for_target(data.target)
    data.share = Share(job.work.team.device)

    # 2. For each batch: the trunk, the cheap test of every pair, and the exact test of the promising ones.
    def fit(targets: list[Hashable]) -> ResponseBatch:
        return ResponseBatch.fit(data.for_target(targets[0]), targets, settings, job.learners.neural_trunk(settings))

    hits, tested, batches = _over_batches(_batches(dataset), fit, windows, settings, job)

    # 3. q-values over all the pairs, and a p-value for each response.
    origin = replace(origin_of(data), known=dataset.covariates)
    model = ManyModel(settings, origin, annotations, batches, dataset.notes, run_id)
    return ManyResult.of(hits, tested, model, dataset.candidates, _threshold(windows, settings), _left_out(windows))


def retest_many(earlier: ManyResult, columns: Columns, job: Job, notes: tuple[str, ...]) -> ManyResult:
    """Test `columns` as the `earlier` screen tested its own."""
    model, settings = earlier.model, earlier.settings
    require(job.groups is None and not job.pairs, "A screen of many responses has no groups or pairs.")
    columns, row_notes = new_columns(model.origin, columns)
    windows = Windows(columns, model.annotations, settings.window)
    job.dashboard.begin(earlier.target, model.run_id)

    def restore(state: State) -> ResponseBatch:
        return ResponseBatch.from_state(state, settings, job.work.team.device)

    hits, tested, _ = _over_batches(model.batches, restore, windows, settings, job)
    notes = (*notes, *row_notes, *_left_out(windows))
    return ManyResult.of(hits, tested, model, columns, _threshold(windows, settings), notes)


def _batches(dataset: Dataset) -> list[list[Hashable]]:
    """The responses in batches of even size that have the same gaps."""
    alike = defaultdict(list)
    for target, response in dataset.responses.items():
        alike[np.packbits(response.isna()).tobytes()].append(target)
    sizes = [math.ceil(len(targets) / math.ceil(len(targets) / MOST_TOGETHER)) for targets in alike.values()]
    return [
        targets[start : start + size]
        for targets, size in zip(alike.values(), sizes, strict=True)
        for start in range(0, len(targets), size)
    ]


def _threshold(windows: Windows, settings: ManySettings) -> float:
    if settings.threshold != "auto":
        return settings.threshold
    return float(np.clip(CHANCE_PAIRS / windows.count(), STRICTEST, max(settings.fdr, STRICTEST)))


def _left_out(windows: Windows) -> tuple[str, ...]:
    text = windows.columns.names[is_categorical(windows.columns)]
    return (f"Text of several levels was not tested: {listed(text)}.",) * bool(len(text))


def _over_batches(
    sources: Sequence, prepare: Callable, windows: Windows, settings: ManySettings, job: Job
) -> tuple[pd.DataFrame, pd.DataFrame, list[State]]:
    """The pairs that got the exact test, a row for each response, and the state of the batch from each source."""
    threshold = _threshold(windows, settings)

    def test(number: int) -> State:
        batch = prepare(sources[number])
        columns = windows.columns.take_rows(batch.rows)
        pairs, counts = promising_pairs(batch, columns, threshold, windows.reach(batch.targets))
        variables = {int(place): each.to_numpy() for place, each in pairs.groupby("response")["variable"]}
        with core_pool(cores_for(job.work.team.device)) as each_core:
            tables = [*each_core(partial(_exact_tests, batch, columns), variables, variables.values())]
        hits = pd.concat(tables) if tables else pd.DataFrame(columns=["response", "variable", *MEASURES])
        related = np.isin(range(len(counts)), batch.related)
        facts = {"response": batch.targets, "n": len(batch.rows), "tested": counts, "background": related}
        return {"hits": hits, "tested": pd.DataFrame(facts), "batch": batch.state()}

    parts = job.work.each("batch", len(sources), test, partial(job.advance, "batches"))
    hits, tested = (pd.concat([part[name] for part in parts if len(part[name])]) for name in ("hits", "tested"))
    return hits, tested, [part["batch"] for part in parts]


def _exact_tests(batch: ResponseBatch, columns: Columns, place: int, variables: np.ndarray) -> pd.DataFrame:
    conditioning, tables = batch.conditioning(place), []
    for some in split(variables, features_at_once(conditioning)):
        features = Features(read_block(columns, some, conditioning.fitted.device), conditioning)
        tested = omnibus(features)
        measures = {"p_value": tested.p_values, **effects(features), "n": features.variables.count.long()}
        table = {name: values.cpu().numpy() for name, values in measures.items()}
        names = {"response": [batch.targets[place]] * len(some), "variable": some}
        tables.append(pd.DataFrame(names | table | {"shape": np.array(SHAPES, object)[tested.shapes.cpu().numpy()]}))
    return pd.concat(tables)
