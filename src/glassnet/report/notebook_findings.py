"""Findings as an HTML fragment for a notebook."""

from __future__ import annotations

from collections.abc import Sequence

from glassnet.diagnosis import Finding
from glassnet.report.page import render_fragment


def render_findings_html(findings: Sequence[Finding], verdict: str = "") -> str:
    """`verdict` is displayed if there is no finding."""
    return render_fragment("notebook_findings.html", findings=findings, verdict=verdict)
