"""Which of thousands of correlated columns matter? Variable screening with calibrated p-values.

Each name is imported on first use, so that the command line starts without loading PyTorch.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "api": ["screen", "retest", "select", "load"],
    "errors": ["InputError"],
    "data.reading": ["read_table"],
    "data.datamodule": ["DiversifiedFactorDataModule"],
    "data.simulators": ["simulate_factor_data"],
    "modules.nets": ["RegressionNet", "ScoreNet"],
    "modules.quantile_ridge": ["QuantileRidge"],
    "inference.tester": ["ScreeningTester"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
