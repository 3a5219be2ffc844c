"""The findings as the page shows them, with each fix as the settings that apply it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glassnet.diagnosis import Finding
from glassnet.playground.config import PlaygroundConfig, Settings
from glassnet.tuning.repair import apply_fix

_MAX_FIX_COUNT = 3
# These describe any network that has not finished training.
_END_ONLY_KINDS = "too_few_steps", "underfitting", "no_signal", "learning_rate_too_low", "class_imbalance"


def select_findings(findings: Sequence[Finding], has_ended: bool) -> list[Finding]:
    return [finding for finding in findings if has_ended or finding.kind not in _END_ONLY_KINDS]


def describe_finding(finding: Finding, config: PlaygroundConfig) -> dict[str, Any]:
    """A fix without "settings" is advice that the playground cannot apply."""
    fixes = []
    for fix in finding.fixes:
        settings = config.with_recipe(apply_fix(config.recipe, fix)).list_differences(config)
        if settings or not fix.hyperparameters:
            label = fix.action[0].upper() + fix.action[1:]
            if not settings and (options := fix.snippets.get("command")):
                label += f" (glassnet train {options})"
            fixes.append({"label": label, "settings": settings or None, "summary": format_settings(settings)})
    return {
        "title": finding.title,
        "where": finding.where,
        "evidence": finding.evidence,
        "fixes": fixes[:_MAX_FIX_COUNT],
    }


def format_settings(settings: Settings) -> str:
    """Such as "activation relu, hidden 64-64"."""
    return ", ".join(f"{name.replace('_', ' ')} {_format_value(value)}" for name, value in settings.items())


def _format_value(value: Any) -> str:
    if value in (None, {}):
        return "default"
    if isinstance(value, list):
        return "-".join(map(_format_value, value)) or "none"
    if isinstance(value, dict):
        return str(value["filters"]) if "filters" in value else f"({format_settings(value)})"
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
