"""Lets a package import the module of an exported name on first use (PEP 562)."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def import_exported_name(package_name: str, module_names: Mapping[str, str], name: str) -> Any:
    """A package's `__getattr__`, once the first two arguments are bound. `module_names` maps names to submodules."""
    if name not in module_names:
        raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
    return getattr(import_module(f"{package_name}.{module_names[name]}"), name)
