"""Machine learning for the LHC as distributed batch compute."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lhcml_dist.errors import InputError, LhcmlError, RunError
from lhcml_dist.version import __version__

if TYPE_CHECKING:
    from lhcml_dist.api import cancel, run, run_campaign, status, submit
    from lhcml_dist.campaign.reader import open_campaign
    from lhcml_dist.learn.oscillations.dtw import dtw_matrix
    from lhcml_dist.model_selection.saved_model import load_model
    from lhcml_dist.runtime.runner import Result, load
    from lhcml_dist.studies.lar.monitor import load_monitor
    from lhcml_dist.studies.nplm.calibration import load_calibration
    from lhcml_dist.studies.obsbox.catalogue import open_features
    from lhcml_dist.studies.obsbox.detector import load_detector

__all__ = [
    "InputError",
    "LhcmlError",
    "Result",
    "RunError",
    "__version__",
    "cancel",
    "dtw_matrix",
    "load",
    "load_calibration",
    "load_detector",
    "load_model",
    "load_monitor",
    "open_campaign",
    "open_features",
    "run",
    "run_campaign",
    "status",
    "submit",
]

# OpenMP reads this once, when torch or LightGBM loads. With its default of 300,000, waiting threads spin through their
# time slices, and on busy cores a job runs many times slower than with one thread.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

_DEFINING_MODULES = {
    "Result": "runtime.runner",
    "load": "runtime.runner",
    **dict.fromkeys(["run", "submit", "status", "cancel", "run_campaign"], "api"),
    "open_campaign": "campaign.reader",
    "dtw_matrix": "learn.oscillations.dtw",
    "open_features": "studies.obsbox.catalogue",
    "load_model": "model_selection.saved_model",
    "load_monitor": "studies.lar.monitor",
    "load_detector": "studies.obsbox.detector",
    "load_calibration": "studies.nplm.calibration",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
