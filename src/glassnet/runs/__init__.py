"""Run directories: a trained model with everything that is needed to use, resume, reproduce and diagnose it."""

from functools import partial
from typing import TYPE_CHECKING

from glassnet.runs.files import RunDirectory
from glassnet.utils.lazy_exports import import_exported_name

if TYPE_CHECKING:
    from glassnet.runs.run_factory import create_run, new_run, open_run, read_run
    from glassnet.runs.saved_run import SavedRun

__all__ = ["RunDirectory", "SavedRun", "create_run", "new_run", "open_run", "read_run"]

# Imported on first use, since a prediction needs only the files of a run.
_MODULE_NAMES = {"SavedRun": "saved_run"} | dict.fromkeys(
    ["create_run", "new_run", "open_run", "read_run"], "run_factory"
)

if not TYPE_CHECKING:
    __getattr__ = partial(import_exported_name, __name__, _MODULE_NAMES)
