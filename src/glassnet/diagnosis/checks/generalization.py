"""Checks of a generalization gap that regularization would not close."""

from __future__ import annotations

import math
import shlex

from glassnet.data.name_matching import quote_column_name
from glassnet.diagnosis.context import DiagnosisContext
from glassnet.diagnosis.finding import AdviceStyle, Finding, Fix

_MIN_PHOTO_SIZE, _MAX_PHOTOS_PER_CLASS = 32, 300
_BACKBONE_SNIPPETS: dict[AdviceStyle, str] = {"python": 'nn.pretrained("resnet18")', "command": "--backbone resnet18"}
_SHUFFLE_SNIPPET = "order = {}(len(x)); x, y = x[order], y[order]"


def check_distribution_shift(context: DiagnosisContext) -> Finding | None:
    """A shift is reported only if the held-out score suffers."""
    profile, is_time_split = context.profile, context.split_kind == "time"
    gap_text, run = _describe_gap(context, includes_test=is_time_split), context.source.run
    # Groups that are held out at random differ from the others by chance, and far more than as many rows would.
    has_random_groups = context.split_kind == "group" and not (run and run.data_config.validation_data)
    if gap_text is None or has_random_groups:
        return None
    margin = 2 / math.sqrt(max(context.validation_sample_count, 1))
    feature_index, feature_shift = _find_shifted_feature(context)
    if feature_shift > 1 + margin:
        name = "The inputs" if feature_index is None else f"The values of column {context.format_column(feature_index)}"
        evidence = f"{name} are {feature_shift:.2g} standard deviations away from those in training."
    elif context.is_classification and context.target_shift > 0.3 + margin:
        evidence = f"The classes are distributed differently: {context.target_shift:.0%} of the rows are in other ones."
    elif not context.is_classification and context.target_shift > 1 + margin:
        evidence = f"The targets are {context.target_shift:.2g} standard deviations away from those in training."
    elif is_time_split and (context.heldout_skill or 0) < 0 and profile.training_score is not None:
        evidence = "The held-out rows are later than the training rows, and a constant predicts them better."
    else:
        return None
    fixes = _build_time_fixes(context) if is_time_split else _build_split_fixes(context)
    return Finding("distribution_shift", "the held-out rows", f"{gap_text} {evidence}", fixes)


def check_too_few_photos(context: DiagnosisContext) -> Finding | None:
    """A pretrained backbone helps here, and regularization does not."""
    fit_summary, nodes, skill = context.fit_summary, context.statistics.nodes, context.validation_skill
    shape = next((node.shape for node in nodes if node.role == "input"), ())
    is_photos = fit_summary.is_images and sum((size or 0) >= _MIN_PHOTO_SIZE for size in shape) >= 2 and 3 in shape
    is_pretrained = any(node.role == "fixed" and node.variable_role == "kernel" for node in nodes)
    max_count = _MAX_PHOTOS_PER_CLASS * max(len(context.profile.class_fractions), 2)
    if not is_photos or is_pretrained or fit_summary.training_sample_count > max_count:
        return None
    if skill is None or skill > 0.8 or context.is_below_baseline or (context.training_skill or 0) - skill < 0.15:
        return None
    evidence = f"{context.gap_text} {fit_summary.training_sample_count:,} photos are too few to learn features from."
    fixes = Fix("start from a pretrained backbone", snippets=_BACKBONE_SNIPPETS), Fix("collect more photos")
    return Finding("too_little_data", "the data", evidence, fixes)


def check_too_few_groups(context: DiagnosisContext) -> Finding | None:
    if context.split_kind != "group" or not (gap_text := _describe_gap(context, includes_test=False)):
        return None
    evidence = f"{gap_text} The split is by group, so the network has learned the groups that it was trained on."
    fixes = Fix("collect data from more groups, not more rows of the same ones"), Fix("regularize", {"l2": 0.01})
    return Finding("too_little_data", "the data", evidence, fixes)


def check_too_few_samples(context: DiagnosisContext) -> Finding | None:
    """It runs if there is no overfitting, so neither earlier weights nor a baseline model generalize better."""
    training_skill, count = context.training_skill or 0, context.fit_summary.training_sample_count
    gap_text = _describe_gap(context, includes_test=False)
    if not gap_text or training_skill < 0.88 or context.history.best_step is not None:
        return None
    evidence = f"{gap_text} The network has memorized its {count:,} rows, and a simple model generalizes no better."
    fixes = Fix("collect more rows"), Fix("regularize", {"keep_best": True, "l2": 0.01})
    return Finding("too_little_data", "the data", evidence, fixes)


def _describe_gap(context: DiagnosisContext, *, includes_test: bool) -> str | None:
    """`None` unless the generalization gap is large."""
    if context.has_large_gap(context.validation_skill, context.validation_sample_count):
        return context.gap_text
    if includes_test and context.has_large_gap(context.compute_skill(context.test_score), 1000):
        return context.format_gap(context.test_score or 0, "test")
    if context.validation_skill is not None or not context.is_classification:
        return None
    # There is no balanced accuracy if the validation rows lack a class.
    accuracies = context.get_validation_curve("val_accuracy")
    if accuracies and context.has_large_gap(context.compute_skill(accuracies[-1]), context.validation_sample_count):
        return context.format_gap(accuracies[-1], "validation")
    return None


def _find_shifted_feature(context: DiagnosisContext) -> tuple[int | None, float]:
    """The index is `None` if the shift is that of all features. The column of a time split always shifts."""
    shifts = dict(enumerate(context.profile.feature_shifts))
    if context.split_kind == "time":
        time_column = repr(context.split_rule.column)
        shifts = {index: shift for index, shift in shifts.items() if context.format_column(index) != time_column}
    index = max(shifts, key=shifts.__getitem__, default=None)
    return index if len(context.profile.feature_shifts) > 1 else None, max(shifts.values(), default=0.0)


def _build_time_fixes(context: DiagnosisContext) -> tuple[Fix, ...]:
    column = shlex.quote(quote_column_name(context.split_rule.column or ""))
    return (
        Fix("predict the change from an earlier value and not the level, and add lagged values as features"),
        Fix("drop the date as a feature, which keeps the split by time", snippets={"command": f"--drop {column}"}),
    )


def _build_split_fixes(context: DiagnosisContext) -> tuple[Fix, ...]:
    preprocessing_fix = Fix("check that both sets come from one source, and are preprocessed alike")
    if context.split_kind == "group":
        return (preprocessing_fix,)
    snippet = _SHUFFLE_SNIPPET.format("np.random.permutation")
    snippets: dict[AdviceStyle, str] = {"python": snippet, "estimator": snippet}
    snippets["torch"] = _SHUFFLE_SNIPPET.format("torch.randperm")
    return Fix("unless the rows are a time series, shuffle them before the split", snippets=snippets), preprocessing_fix
