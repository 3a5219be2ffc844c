"""Named and default networks: recipes of hyperparameters, and the models that are built from them."""

from functools import partial
from typing import TYPE_CHECKING

from glassnet.networks.catalog import RECIPES, get
from glassnet.networks.recipe import Change, Recipe, Stage
from glassnet.utils.lazy_exports import import_exported_name

if TYPE_CHECKING:
    from glassnet.networks.build import make_model
    from glassnet.networks.defaults import choose
    from glassnet.networks.fine_tuning import fit

__all__ = ["RECIPES", "Change", "Recipe", "Stage", "choose", "fit", "get", "make_model"]

# Imported on first use, since opening a run needs only its recipe.
_MODULE_NAMES = {"make_model": "build", "choose": "defaults", "fit": "fine_tuning"}

if not TYPE_CHECKING:
    __getattr__ = partial(import_exported_name, __name__, _MODULE_NAMES)
