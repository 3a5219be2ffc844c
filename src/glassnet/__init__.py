"""Train neural networks fast on an ordinary CPU, and see why they are or are not learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glassnet.utils import providers as _providers

if TYPE_CHECKING:
    from glassnet import nn as nn
    from glassnet import optim as optim
    from glassnet import recipes as recipes
    from glassnet import report as report
    from glassnet.backends import DeviceError as DeviceError
    from glassnet.backends import Function as Function
    from glassnet.data import DataError as DataError
    from glassnet.data import Dataset as Dataset
    from glassnet.data import load_data as load_data
    from glassnet.diagnosis import Finding as Finding
    from glassnet.diagnosis import diagnose as diagnose
    from glassnet.estimators import CNNClassifier as CNNClassifier
    from glassnet.estimators import MLPClassifier as MLPClassifier
    from glassnet.estimators import MLPRegressor as MLPRegressor
    from glassnet.estimators import TabularClassifier as TabularClassifier
    from glassnet.estimators import TabularRegressor as TabularRegressor
    from glassnet.explanation import explain as explain
    from glassnet.export import export_onnx as export_onnx
    from glassnet.graph import *  # noqa: F403
    from glassnet.model import Model as Model
    from glassnet.model import load as load
    from glassnet.report import write_report as write_report
    from glassnet.serialization import ModelFileError as ModelFileError
    from glassnet.training import *  # noqa: F403
    from glassnet.tuning import tune as tune
    from glassnet.utils.optional_dependencies import MissingExtraError as MissingExtraError

    function = Function

_providers.register_provider("evaluate", "glassnet.backends.array")
_providers.register_provider("load", "glassnet")
_providers.register_provider("open_run", "glassnet.runs")
_providers.register_provider("render_findings_html", "glassnet.report.notebook_findings")
_providers.register_provider("ModelTrialRunner", "glassnet.model.trials")
_providers.register_provider("RecipeTrialRunner", "glassnet.tuning.trials")
_providers.register_provider("TorchTrialRunner", "glassnet.torch.trials")
_providers.register_provider("evaluate_module", "glassnet.torch.trials")

# Every name loads on first use, to minimize the import time. Names that are not listed here belong to `graph`.
_MODULE_NAMES = {
    **{package: package for package in ("nn", "optim", "recipes", "report")},
    **dict.fromkeys(["DeviceError", "Function", "function"], "backends"),
    **dict.fromkeys(["DataError", "Dataset", "load_data"], "data"),
    **dict.fromkeys(["Callback", "DivergenceError", "EarlyStopping", "History", "Run"], "training"),
    **dict.fromkeys(["Model", "load"], "model"),
    "ExtrapolationWarning": "training",
    "ModelFileError": "serialization",
    **dict.fromkeys(["Finding", "diagnose"], "diagnosis"),
    **dict.fromkeys(["CNNClassifier", "MLPClassifier", "MLPRegressor"], "estimators"),
    **dict.fromkeys(["TabularClassifier", "TabularRegressor"], "estimators"),
    "MissingExtraError": "utils.optional_dependencies",
    "explain": "explanation",
    "export_onnx": "export",
    "tune": "tuning",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("glassnet")
    if name == "__all__":
        return __dir__()
    from importlib.util import find_spec  # deferred, since `import glassnet` does not otherwise need this module

    if name not in _MODULE_NAMES and (find_spec(f"glassnet.{name}") or name not in __dir__()):
        raise AttributeError(f"module 'glassnet' has no attribute {name!r}")
    module_name = _MODULE_NAMES.get(name, "graph")
    module = import_module(f"glassnet.{module_name}")
    return globals().setdefault(name, module if name == module_name else getattr(module, name))


def __dir__() -> list[str]:
    return [*_MODULE_NAMES, *import_module("glassnet.graph").__all__]
