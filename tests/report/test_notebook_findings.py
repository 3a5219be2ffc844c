"""Findings as HTML."""

from xml.etree import ElementTree

import glassnet as gn
from glassnet.diagnosis.run_checks import Diagnosis

MARKUP = "<img src=x> & {{7*7}}"


def test_user_text_in_findings_stays_text():
    finding = gn.Finding("leakage", MARKUP, MARKUP, advice=f"Drop `{MARKUP}`.", experiment=MARKUP)
    for displayed, finding_count in [(finding, 1), (Diagnosis([finding, finding], None), 2)]:
        root = ElementTree.fromstring(displayed._repr_html_())
        assert "".join(root.itertext()).count(MARKUP) == 4 * finding_count
        assert [code.text for code in root.iter("code")] == [MARKUP] * finding_count


def test_diagnosis_without_findings_displays_verdict():
    assert "Healthy" in Diagnosis([], None)._repr_html_()
    assert "Poor score: &lt;b&gt;" in Diagnosis([], "Poor score: <b>")._repr_html_()
