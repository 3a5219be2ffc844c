"""`glassnet evaluate`."""

from dataclasses import replace
from typing import Annotated, Any

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.decision_options import DecisionOptions
from glassnet.cli.load_model import LoadedModel
from glassnet.cli.options import JsonOption, RunArgument
from glassnet.cli.output import print_message, print_result, show_read_progress
from glassnet.cli.parameters import Argument
from glassnet.cli.score_display import (
    describe_decision_rule,
    format_constant_baseline,
    format_decision_rule,
    format_scores,
)
from glassnet.data import LabeledSamples, read_examples
from glassnet.data.sources import Source
from glassnet.metrics import ClassScore, compute_baseline_metrics, compute_class_scores
from glassnet.metrics.drift import widen_for_drift
from glassnet.metrics.scoring import Scores
from glassnet.training.scoring import score_outputs

_MAX_LISTED_CLASSES = 30


def evaluate_model(
    *,
    run: RunArgument,
    source: Annotated[
        str | None, Argument(metavar="DATA", help="Labeled rows or images. By default, the run's test set.")
    ] = None,
    decision_options: DecisionOptions,
    execution: ExecutionConfig,
    as_json: JsonOption = False,
) -> None:
    loaded = LoadedModel(run, execution)
    decision_options.apply_to_model(loaded)
    model, target = loaded.model, loaded.preprocessing.target
    data = _read_labeled_data(loaded, source)
    for notice in data.notices:
        print_message(f"Note: {notice}")
    x, y = data.x, target.to_indices(data.y)
    loaded.select_backend(len(y))
    output_spec, outputs = model.objective.targets[0], model.activations(x)
    labels = y if model.classes is None else model.classes[y]
    metrics = Scores(model.evaluate(x, labels, outputs=outputs))
    is_scored = output_spec.is_single_label or output_spec.link == "identity"
    quantile = loaded.run.recipe.predicted_quantile if loaded.run else None
    scores = (
        score_outputs(output_spec, labels, outputs, data.groups, quantile=quantile) | metrics if is_scored else metrics
    )
    scores = widen_for_drift(scores, outputs, data)
    baseline_scores = compute_baseline_metrics(target.task, y, y, quantile)
    result: dict[str, Any] = (scores | Scores(baseline_scores).add_prefix("baseline_")).values
    result |= {"intervals": scores.intervals, **describe_decision_rule(model)}
    lines = format_decision_rule(output_spec.decision_rule, target)
    lines += [*format_scores("Score:", scores, data), format_constant_baseline(target.task, baseline_scores, quantile)]
    if target.classes:
        predictions = output_spec.predict_class_indices(outputs)
        class_scores = compute_class_scores(target.class_names, y, predictions)
        result["classes"] = [
            {"label": label, "rows": score.sample_count, "recall": score.recall, "precision": score.precision}
            for label, score in zip(target.classes, class_scores, strict=True)
        ]
        if len(class_scores) <= _MAX_LISTED_CLASSES:
            lines += _format_class_scores(class_scores)
    print_result(result | {"rows": len(y), "notices": data.notices}, "\n".join(lines), as_json)


def _read_labeled_data(loaded: LoadedModel, source: str | None) -> LabeledSamples:
    run = loaded.run
    with show_read_progress() as progress:
        if source is None:
            if run is None or (test_data := run.load_data(progress).test) is None:
                raise ValueError(f"{loaded.path} has no test set. Name the data to score it on.")
            return LabeledSamples(test_data.x, test_data.y, groups=test_data.groups, times=test_data.times)
        data = read_examples(source, loaded.preprocessing, cache_folder=loaded.cache_directory, progress=progress)
    if run and data.is_only_split and Source.resolve(source).location == run.data_config.source:
        warning = f"The model was trained on {source}, so this score is optimistic. Omit DATA to score the test set."
        return replace(data, notices=(*data.notices, warning))
    return data


def _format_class_scores(class_scores: list[ClassScore]) -> list[str]:
    width = max(len("class"), *(len(score.name) for score in class_scores))
    lines = ["", f"{'class':{width}}  {'samples':>9}  {'recall':>9}  {'precision':>9}"]
    for score in class_scores:
        recall, precision = ("-" if value is None else f"{value:.1%}" for value in (score.recall, score.precision))
        lines.append(f"{score.name:{width}}  {score.sample_count:9,}  {recall:>9}  {precision:>9}")
    return lines
