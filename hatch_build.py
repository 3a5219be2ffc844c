"""Puts Vega's JavaScript into the package as it is built. Bundling takes longer than a whole report may."""

from pathlib import Path
from typing import Any

import vl_convert
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUNDLE = "src/glassnet/report/templates/vega.js"


class BundleVega(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name == "wheel":
            Path(self.root, BUNDLE).write_text(vl_convert.javascript_bundle(), "utf-8")
            build_data["artifacts"].append(BUNDLE)
