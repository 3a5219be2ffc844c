"""Decides whether a run with no finding may be called healthy."""

from __future__ import annotations

from glassnet.diagnosis.context import DiagnosisContext

_MIN_GOOD_SKILL = 0.1
_MAX_SCORE_GAP = 0.2  # a smaller gap in accuracy or R² is normal on a small, noisy table
_MIN_HELDOUT_SAMPLE_COUNT = 10


def find_caveat(context: DiagnosisContext) -> str | None:
    """What is wrong or could not be judged. `None` if the model scores well on held-out samples."""
    if not context.snapshots:
        return "Not judged: training diverged before the first snapshot."
    if context.training_skill is None:
        return f"Not judged: there is no accuracy or R² for this task. {context.outcome_text}"
    sample_count = context.validation_sample_count
    for split, score in context.heldout_scores.items():
        skill = context.compute_skill(score) or 0
        if skill < _MIN_GOOD_SKILL:
            score_text, chance_text = map(context.format_score, (score, context.profile.chance_score))
            return f"Poor score: {split} {context.score_name} is {score_text}, where guessing gives {chance_text}."
        score_gap = (context.profile.training_score or 0) - score
        if score_gap > _MAX_SCORE_GAP and context.has_large_gap(skill, sample_count or 1000):
            return f"Large generalization gap: {context.format_gap(score, split)}"
    if context.source.run and {"test_accuracy", "test_r2"} & context.source.run.results.keys():
        return None
    if not context.heldout_scores:
        training_text = f"Training {context.score_name} is {context.format_score(context.profile.training_score or 0)}."
        return f"Not checked on held-out rows, so overfitting cannot show. {training_text}"
    if sample_count < _MIN_HELDOUT_SAMPLE_COUNT:
        return f"Not judged: {sample_count} held-out rows are too few."
    return None
