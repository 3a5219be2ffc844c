"""Checks of the data: leakage, scale, signal and class balance."""

from __future__ import annotations

import shlex
from dataclasses import replace

import numpy as np

from glassnet.data.name_matching import quote_column_name
from glassnet.diagnosis.context import DiagnosisContext
from glassnet.diagnosis.finding import AdviceStyle, Finding, Fix
from glassnet.diagnosis.format_advice import combine_fixes

OVERLAP_LOCATION = "the validation rows"
_MIN_PIXEL_COUNT = 64


def check_split_overlap(context: DiagnosisContext) -> Finding | None:
    profile, overlap = context.profile, context.profile.overlap_fraction
    # Samples of low cardinality are equal by chance, and then equally often within the training data.
    min_overlap = 0.05 if profile.is_high_cardinality else profile.duplicate_fraction + 0.2
    if overlap is None or overlap < min_overlap or overlap * context.fit_summary.validation_sample_count < 3:
        return None
    return Finding(
        "leakage",
        OVERLAP_LOCATION,
        f"{overlap:.0%} of the validation rows are training rows too, so the validation score partly measures "
        "memorization.",
        (Fix("remove duplicate rows, and split the data before any copying or oversampling"),),
    )


def check_target_leakage(context: DiagnosisContext) -> Finding | None:
    profile = context.profile
    feature_index, feature_r2 = profile.leaking_feature_index, profile.leaking_feature_r2
    remaining_skill = context.compute_skill(profile.score_without_leakage)
    if feature_index is None or remaining_skill is None or profile.score_without_leakage is None:
        return None
    if remaining_skill > 0.985 and feature_r2 < 0.999:  # the other features solve the task too
        return None
    # A feature may be the only true cause of the target. The other features then have no predictive value.
    if profile.feature_count >= 4 and remaining_skill > 0.1:
        min_r2 = 0.95 if context.is_classification else 0.98
    else:
        min_r2 = 0.995 if context.is_classification else 0.9995
    if feature_r2 < min_r2:
        return None
    snippets = _build_drop_snippets(context, feature_index)
    return Finding(
        "leakage",
        f"column {context.format_column(feature_index)}",
        f"The target explains {feature_r2:.1%} of this column's variance. Is the column computed from the target? "
        f"Without it a simple model's {context.score_name} is {context.format_score(profile.score_without_leakage)}.",
        (Fix("check that this column is known before the target is, and if not, drop it", snippets=snippets),),
    )


def _build_drop_snippets(context: DiagnosisContext, feature_index: int) -> dict[AdviceStyle, str]:
    snippet = f"x = np.delete(x, {feature_index}, axis=1)"
    snippets: dict[AdviceStyle, str] = {"python": snippet, "estimator": snippet, "torch": f"x[:, {feature_index}] = 0"}
    if (preprocessing := context.source.preprocessing) and preprocessing.columns:
        name = preprocessing.features[feature_index].column
        snippets["command"] = "--drop " + shlex.quote(quote_column_name(name))
        # A tabular estimator takes the raw table, whose columns are not the features.
        if hasattr(context.source.estimator, "feature_names_in_"):
            snippets["estimator"] = f"x = x.drop(columns={name!r})"
        elif context.source.estimator is not None:
            column_index = [column.name for column in preprocessing.columns].index(name)
            snippets["estimator"] = f"x = np.delete(x, {column_index}, axis=1)"
    return snippets


def check_nonfinite_data(context: DiagnosisContext) -> Finding | None:
    """glassnet's own models reject such data."""
    loop = context.recording.loop
    if not (loop and loop.nonfinite_variables and context.has_diverged):
        return None
    location = " and ".join({"x": "the inputs", "y": "the targets"}[name] for name in loop.nonfinite_variables)
    mask = " & ".join(f"{name}.reshape(len({name}), -1).isfinite().all(1)" for name in loop.nonfinite_variables)
    fix = Fix("drop those rows, or fill in the values", snippets={"torch": f"keep = {mask}\nx, y = x[keep], y[keep]"})
    evidence = f"There is NaN or infinity in {location}. {context.outcome_text}"
    return Finding("unscaled_inputs", location, evidence, (fix,))


def check_data_scale(context: DiagnosisContext) -> Finding | None:
    """If the inputs and the targets both need scaling, a fix of either alone does not help."""
    inputs = _check_input_scale(context)
    targets = _check_target_scale(context, has_unscaled_inputs=inputs is not None)
    if not (inputs and targets):
        return inputs or targets
    evidence = inputs.evidence.replace(context.outcome_text, "") + targets.evidence
    fixes = tuple(combine_fixes(fix, targets.fixes[0], context.fit_summary) for fix in inputs.fixes[:1])
    layers = tuple(dict.fromkeys(inputs.layers + targets.layers))
    return Finding("unscaled_inputs", "the inputs and the targets", evidence, fixes, layers)


def _check_input_scale(context: DiagnosisContext) -> Finding | None:
    profile, kernels = context.profile, context.statistics.kernels
    if profile.input_scales is None or not kernels:
        return None
    median_scale, max_scale = profile.input_scales
    feature_index = profile.largest_feature_index
    location = "" if feature_index is None else f", in column {context.format_column(feature_index)}"
    if context.exceeds_threshold(max_scale, 10, 30):
        evidence = f"The inputs reach a scale of {max_scale:,.4g}{location}, but the weights expect a scale of about 1."
    elif context.exceeds_threshold(1 / max_scale, 20, 100):
        evidence = f"No input has a scale above {max_scale:.2g}, but the weights expect a scale of about 1."
    elif context.exceeds_threshold(profile.input_offset, 10, 50):
        evidence = f"The inputs lie {profile.input_offset:.0f} standard deviations away from 0, and so look constant."
    else:
        return None
    fixes: tuple[Fix, ...]
    if context.fit_summary.is_images:
        snippet = "x = x / 255" if 30 < median_scale < 255 else "x = (x - x.mean()) / x.std()"
        snippets: dict[AdviceStyle, str] = {"python": snippet, "estimator": snippet, "torch": snippet}
        fixes = (Fix("bring the pixels to a scale of about 1", snippets=snippets, edits={"input_scaling": "all"}),)
    elif kernels[0].fan_in >= _MIN_PIXEL_COUNT and 10 <= max_scale <= 255:
        # Scaling each pixel would amplify those that are nearly constant.
        snippets = {"python": "nn.Rescale(1 / x.std(), subtract=x.mean())", "torch": "x = (x - x.mean()) / x.std()"}
        fixes = (Fix("scale the inputs", {"scaling": "standard"}, snippets, {"input_scaling": "all"}),)
    else:
        fixes = (
            Fix(
                "scale each column, ahead of the first layer",
                {"scaling": "standard"},
                {"torch": "x = (x - x.mean(0)) / (x.std(0) + 1e-8)"},
                {"input_scaling": "columns"},
            ),
            Fix(
                "use a scaling that is robust to outliers",
                {"scaling": "robust"},
                {"python": "x = np.arcsinh(x)", "torch": "x = x.asinh()"},
            ),
        )
    return Finding("unscaled_inputs", "the inputs", f"{evidence} {context.outcome_text}", fixes, (kernels[0].layer,))


def _check_target_scale(context: DiagnosisContext, *, has_unscaled_inputs: bool) -> Finding | None:
    statistics, mean, std = context.statistics, context.profile.target_mean, context.profile.target_std
    if mean is None or not std or not statistics.kernels:
        return None
    output_layer = statistics.get_layer_name(statistics.output_index)
    if (
        output_layer != statistics.kernels[-1].layer and not statistics.output_node.activation
    ):  # a separate output layer may invert a scaling
        return None
    target_rms = float(np.hypot(mean, std))
    # Scaling the inputs alone leaves the weights further from their solution.
    weak_threshold = 5 if has_unscaled_inputs else 15
    if not context.exceeds_threshold(max(target_rms, 0.5 / target_rms), weak_threshold, 200):
        return None
    snippet = "y = (y - y.mean()) / y.std()"
    if context.fit_summary.is_images:  # `scaling` applies only to tables
        fix = Fix("scale the targets", snippets={"python": snippet, "estimator": snippet, "torch": snippet})
    else:
        fix = Fix("scale the targets", {"scaling": "standard"}, {"python": snippet, "torch": snippet})
    return Finding(
        "unscaled_inputs",
        "the targets",
        f"The targets have a mean of {mean:,.4g} and a standard deviation of {std:,.4g}, but the initial weights give "
        f"outputs with a scale of about 1. {context.outcome_text}",
        (replace(fix, edits={"target_scaling": True}),),
        (output_layer,),
    )


def check_no_signal(context: DiagnosisContext) -> Finding | None:
    profile = context.profile
    # Without validation data, an overparameterized network may reach a moderate training score by memorization.
    is_overparameterized = context.statistics.weight_count > context.fit_summary.training_sample_count / 2
    may_be_memorized = context.validation_skill is None and is_overparameterized and (context.training_skill or 0) < 0.8
    if not ((context.is_at_chance_level or may_be_memorized) and context.is_baseline_at_chance_level):
        return None
    if profile.baseline_score is None or profile.sample_count < 60:
        return None
    split, score = "training", profile.training_score
    if context.validation_score is not None:
        split, score = "validation", context.validation_score
    article = "a" if profile.is_imbalanced else "an"
    return Finding(
        "no_signal",
        "the data",
        f"Guessing gives {article} {context.score_name} of {context.format_score(profile.chance_score)}. The network "
        f"gets {context.format_score(score or 0)} on {split} rows, and the best of three simple models gets "
        f"{context.format_score(profile.baseline_score)} on rows that it has not seen.",
        (
            Fix("check that each row still has its own target: shuffling or sorting x without y mismatches them"),
            Fix("look for features that are related to the target"),
        ),
    )


def check_class_imbalance(context: DiagnosisContext) -> Finding | None:
    profile, fractions = context.profile, context.profile.class_fractions
    if not profile.recalls or context.fit_summary.is_weighted:
        return None
    recalls, adjusted_recalls = {}, {}
    for index, (recall, adjusted) in enumerate(zip(profile.recalls, profile.prior_adjusted_recalls, strict=False)):
        if recall is not None and adjusted is not None:
            recalls[index], adjusted_recalls[index] = recall, adjusted
    balanced_accuracy = float(np.mean(list(recalls.values())))
    adjusted_accuracy = float(np.mean(list(adjusted_recalls.values())))
    has_prior_bias = adjusted_accuracy - balanced_accuracy >= 0.08 * (1 - profile.chance_score)
    max_fraction = max(fractions)
    low_recall_classes = []
    for index, recall in recalls.items():
        is_biased = 5 * fractions[index] <= max_fraction and recall < min(0.6, adjusted_recalls[index] - 0.2)
        is_ignored = 9 * fractions[index] <= max_fraction and recall < 0.3 and len(recalls) == 2
        if (has_prior_bias and is_biased) or is_ignored:
            low_recall_classes.append(index)
    if not low_recall_classes:
        return None
    worst_index, predictor = min(low_recall_classes, key=recalls.__getitem__), context.source.predictor
    label = predictor.classes.tolist()[worst_index] if predictor else worst_index
    location = (
        f"class {label!r}"
        if len(low_recall_classes) == 1
        else f"class {label!r} and {len(low_recall_classes) - 1} more"
    )
    evidence = (
        f"Class {label!r} has {fractions[worst_index]:.1%} of the training rows, and a recall of "
        f"{recalls[worst_index]:.0%}. Balanced accuracy is {balanced_accuracy:.1%}."
    )
    if has_prior_bias:
        evidence += f" Without its bias toward common classes, the same network gets {adjusted_accuracy:.1%}."
    fixes = (
        Fix("weight the classes equally", {"class_weight": "balanced"}),
        Fix("also keep it from memorizing the rare rows", {"class_weight": "balanced", "l2": 0.01}),
    )
    return Finding("class_imbalance", location, evidence, fixes)
