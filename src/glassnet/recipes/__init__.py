"""Named and default networks, and run directories. This facade only re-exports, and no other module imports it."""

from glassnet.metrics import compute_baseline_metrics as baseline
from glassnet.networks import RECIPES, Change, Recipe, Stage, choose, fit, get, make_model
from glassnet.networks.changes import DelayedDropout
from glassnet.runs import SavedRun, new_run, open_run

__all__ = [
    "RECIPES", "Change", "DelayedDropout", "Recipe", "SavedRun", "Stage", "baseline", "choose", "fit", "get",
    "make_model", "new_run", "open_run",
]  # fmt: skip
