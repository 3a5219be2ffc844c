"""Access to the IPython kernel of a notebook, without importing IPython."""

from __future__ import annotations

import sys
import threading
from typing import Any


def get_notebook_shell() -> Any:
    """Returns the shell that runs the current cell, or `None` outside a notebook and in worker threads or processes."""
    # Spyder's console runs a kernel, but cannot update an output.
    if "ipykernel" not in sys.modules or "IPython" not in sys.modules or "spyder_kernels" in sys.modules:
        return None
    import multiprocessing

    if multiprocessing.parent_process() or threading.current_thread() is not threading.main_thread():
        return None
    shell = sys.modules["IPython"].get_ipython()
    return shell if hasattr(shell, "kernel") else None
