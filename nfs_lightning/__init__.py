"""Which of thousands of correlated columns matter? Variable screening with calibrated p-values.

Each name is imported on first use, so that the command line starts without loading PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nfs_lightning.api import load as load
    from nfs_lightning.api import retest as retest
    from nfs_lightning.api import screen as screen
    from nfs_lightning.api import screen_many as screen_many
    from nfs_lightning.api import select as select
    from nfs_lightning.data.reading import read_table as read_table
    from nfs_lightning.data.simulators import simulate_factor_data as simulate_factor_data
    from nfs_lightning.data.sparse_designs import simulate_sparse as simulate_sparse
    from nfs_lightning.data.sparse_designs import simulate_time_series as simulate_time_series
    from nfs_lightning.errors import InputError as InputError
    from nfs_lightning.estimators import QuantileSelector as QuantileSelector
    from nfs_lightning.estimators import ScreenSelector as ScreenSelector
    from nfs_lightning.inference.metrics import FalseDiscoveryRate as FalseDiscoveryRate
    from nfs_lightning.inference.metrics import Power as Power
    from nfs_lightning.inference.metrics import Size as Size
    from nfs_lightning.inference.selection_metrics import CheckLoss as CheckLoss
    from nfs_lightning.inference.selection_metrics import SureScreeningRate as SureScreeningRate
    from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule as DiversifiedFactorDataModule
    from nfs_lightning.screening.learning.trunk_net import TrunkNet as TrunkNet
    from nfs_lightning.screening.many.many_result import ManyResult as ManyResult
    from nfs_lightning.screening.paper.nets import RegressionNet as RegressionNet
    from nfs_lightning.screening.paper.nets import ScoreNet as ScoreNet
    from nfs_lightning.screening.presentation.screen_result import ScreenResult as ScreenResult
    from nfs_lightning.screening.tester import ScreeningTester as ScreeningTester
    from nfs_lightning.selection.ridge import QuantileRidge as QuantileRidge
    from nfs_lightning.selection.select_result import SelectResult as SelectResult
    from nfs_lightning.settings.screen import ScreenSettings as ScreenSettings
    from nfs_lightning.settings.select import SelectSettings as SelectSettings

_EXPORTS = {
    "api": ["screen", "screen_many", "retest", "select", "load"],
    "errors": ["InputError"],
    "estimators": ["ScreenSelector", "QuantileSelector"],
    "screening.presentation.screen_result": ["ScreenResult"],
    "selection.select_result": ["SelectResult"],
    "settings.screen": ["ScreenSettings"],
    "settings.select": ["SelectSettings"],
    "data.reading": ["read_table"],
    "screening.factors.datamodule": ["DiversifiedFactorDataModule"],
    "data.simulators": ["simulate_factor_data"],
    "data.sparse_designs": ["simulate_sparse", "simulate_time_series"],
    "screening.paper.nets": ["RegressionNet", "ScoreNet"],
    "selection.ridge": ["QuantileRidge"],
    "inference.metrics": ["Size", "Power", "FalseDiscoveryRate"],
    "inference.selection_metrics": ["CheckLoss", "SureScreeningRate"],
    "screening.learning.trunk_net": ["TrunkNet"],
    "screening.many.many_result": ["ManyResult"],
    "screening.tester": ["ScreeningTester"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
