"""ScreeningTester: the paper's test, and a whole screen, for networks that a user trained."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.runtime.shared_work import Measures, joined
from nfs_lightning.screening.basis.design import SPARE_ROWS
from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.factors.given import Given
from nfs_lightning.screening.job import Job
from nfs_lightning.screening.method import assembled, calibrated
from nfs_lightning.screening.null_model import with_sharpened_factors
from nfs_lightning.screening.paper.calibration import Calibration, pools_of
from nfs_lightning.screening.paper.heads import DeepHead, Fit, Head, SolvedHead
from nfs_lightning.screening.paper.nets import RegressionNet, ScoreNet
from nfs_lightning.screening.paper.paper_test import PaperTest, Statistics
from nfs_lightning.screening.presentation.screen_result import ScreenResult
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.screening.scores.score_test import Component, ScoreTest
from nfs_lightning.screening.sweep import follow_up, sweep, with_second_opinion
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

FIXED_BY_THE_NETWORKS = {"head", "trunk", "bandwidth", "seed", "quantile", "n_factors", "given", "serial", "background"}
FIXED_BY_THE_NETWORKS |= {"clip_outliers", "reserved_rows", "calibration"}


class ScreeningTester(PaperTest):
    """Tests any regression function, with `test`, or networks that a Trainer fitted, with `screen`."""

    def test_networks(
        self, regression: RegressionNet, score: ScoreNet, data: DiversifiedFactorDataModule
    ) -> Statistics:
        """The statistics (d,) of every variable, on the rows that were trained on too. They rank, and no more."""
        self._check(regression, score, data)
        parts = []
        for batch in data.blocks():
            (head, features), score_head = regression.prepare(batch), score.prepare(batch)[0]
            fits = head(features), score_head(features)
            statistics = self.statistics(*fits, features.response, features.interior(self.bandwidth))
            parts.append([features.variables.where_tested(values) for values in statistics])
        return Statistics(*map(torch.cat, zip(*parts, strict=True)))

    def screen(
        self, regression: RegressionNet, score: ScoreNet, data: DiversifiedFactorDataModule, **settings: object
    ) -> ScreenResult:
        """A whole result, whose p-values hold however long the networks trained.

        They are tested on the rows that `data` held out: `p_trained` says whether a variable's head predicts those,
        and joins the omnibus in `p_value`. `settings` are further ones of `screen`, such as `fdr` and `stepwise`.
        """
        self._check(regression, score, data)
        for name in FIXED_BY_THE_NETWORKS & settings.keys():
            require(False, f"{name} is settled by the networks and their DataModule, and cannot be set here.")
        conditioning, untouched = regression.conditioning, regression.untouched
        spare = untouched - conditioning.projector.basis.shape[1]
        require(spare >= 2 * SPARE_ROWS, f"{untouched} held-out rows are too few to test on: raise held_out.")
        fixed = asdict(regression.settings) | {"head": "solved", "serial": data.serial, "n_factors": data.n_factors}
        chosen, job = ScreenSettings.from_keywords(fixed | settings), Job()
        if chosen.stepwise:
            conditioning = replace(conditioning, design=with_sharpened_factors(conditioning.design, data))
        model = assembled(data, Given(), chosen, [conditioning], job.learners, job.begin(data.target))
        model = calibrated(model, data.sample.to(regression.device), job)

        table, trained = sweep(model, data.candidates, job), self._on_held_out_rows(regression, score, data, chosen)
        trained = trained.set_axis(table.index).where(table["status"] == "ok", axis=0)
        table["p_trained"] = trained.pop("p_trained")
        table["p_value"] = with_second_opinion(table["p_value"], table["p_trained"], DeepHead.omnibus_share)
        table.update(trained)
        result = follow_up(model, data.candidates, table, job)
        history = pd.DataFrame(regression.history + score.history, columns=result.history.columns)
        note = f"Your networks were tested on {untouched} rows that they never saw. A retest uses solved heads."
        history = pd.concat([result.history, history], ignore_index=True) if len(history) else result.history
        return replace(result, history=history, remarks=(*result.remarks, note))

    def _check(self, regression: RegressionNet, score: ScoreNet, data: DiversifiedFactorDataModule) -> None:
        alike = regression.bandwidth == score.bandwidth == self.bandwidth
        require(alike, "The networks and the tester differ in bandwidth.")
        for net in regression, score.to(regression.device):
            net.eval().adopt(data)
        require(regression.counts == score.counts, "The two networks were trained on blocks of different sizes.")

    @torch.no_grad()
    def _on_held_out_rows(
        self, regression: RegressionNet, score: ScoreNet, data: DiversifiedFactorDataModule, settings: ScreenSettings
    ) -> pd.DataFrame:
        """`p_trained`, and the paper's statistics and p-values, for which the other rows are gaps."""
        conditioning, parts = regression.conditioning, []
        is_seen = conditioning.order.argsort() < len(conditioning.order) - regression.untouched
        wanted = SolvedHead.null_draws(len(is_seen)) if settings.null_draws == "auto" else settings.null_draws
        draws = torch.arange(-(-wanted // sum(regression.counts)), device=is_seen.device) * sum(regression.counts)
        for batch in data.blocks():
            (head, features), score_head = regression.prepare(batch), score.prepare(batch)[0]
            values, observed, *_ = features.variables.block
            unseen = ~is_seen if observed is None else observed & ~is_seen
            features = Features(standardise(values.where(unseen, torch.nan)), conditioning)
            places = torch.as_tensor(batch[0], device=draws.device)
            parts.append(self._measures(head, score_head, features, draws[:, None] + places))
        measures = {name: values.cpu() for name, values in joined(parts).items()}
        pooled = measures["has_derivative"]
        pools = pools_of({name: measures[f"null_{name}"][pooled] for name in Statistics._fields})
        calibration, columns = Calibration(settings, self.bandwidth, pools), {}
        for name in Statistics._fields:
            columns[f"stat_{name}"] = measures[name].double().where(pooled, torch.nan)
            columns[f"p_{name}"] = calibration.p_values(name, measures[name]).where(pooled, torch.nan)
        columns["p_trained"] = measures["p_trained"]
        return pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})

    def _measures(self, head: Head, score_head: Head, features: Features, draws: Tensor) -> Measures:
        """Each trained head is one feature, whose weight is fitted to the response and to the null `draws` (·, B)."""
        conditioning, inside = features.conditioning, features.interior(self.bandwidth)
        learnt, score = (_unit_fit(each, features) for each in (head, score_head))

        def statistics(response: Tensor) -> Statistics:
            weight = torch.linalg.vecdot(learnt.values, response)[:, None] / features.variables.count[:, None]
            fit = Fit(weight * learnt.values, weight * learnt.slopes)
            return self.statistics(fit, score, response, inside, features.noise.rows)

        units, noise = conditioning.design.units, features.noise
        nulls = [*map(statistics, noise.null_responses(features.response, units, draws, conditioning.seed))]
        test = ScoreTest(conditioning, learnt.values[:, None], features.response, [Component([0], (0,), 1)])
        variables = features.variables
        return {
            **statistics(features.response)._asdict(),
            **{f"null_{name}": torch.stack(each, 1) for name, *each in zip(Statistics._fields, *nulls, strict=True)},
            "p_trained": variables.where_tested(test.log_p_values[:, 0].exp()).nan_to_num(0.5),
            "has_derivative": variables.has_derivative & (variables.status_codes == 0),
        }


def _unit_fit(head: Head, features: Features) -> Fit:
    """What the heads learnt of their variables, and not of the factors alone, scaled to a mean square of one.

    A head that stayed at zero gives way to the variable's trend.
    """
    values, slopes = head.centred(features), head.slopes(features)
    is_idle = values.norm(dim=1, keepdim=True) < 1e-6
    values, slopes = torch.where(is_idle, features.projector(features.scores), values), slopes + is_idle
    size = (values.square().sum(1) / features.variables.count.clamp(min=1)).sqrt().clamp(min=1e-12)[:, None]
    return Fit(values / size, slopes / size)
