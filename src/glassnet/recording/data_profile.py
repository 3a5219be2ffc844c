"""Statistics of the data and of the scores that a diagnosis needs. They contain no samples."""

from dataclasses import dataclass
from typing import Annotated

from glassnet.utils.json_schema import Key

MIN_RELIABLE_SAMPLE_COUNT = 30
"""Below it, only the scores and the scales are measured."""
SUFFICIENT_SKILL = 0.95
"""The skill score (0 at chance level, 1 if perfect) above which no baseline model is fitted."""


@dataclass
class DataProfile:
    """Computed on a subset of the latest fit's data, with its final weights. `None` means not measured.

    A score is R² or accuracy, balanced accuracy if `is_imbalanced`, or D² if there is a `quantile`.
    """

    sample_count: Annotated[int, Key("rows")] = 0
    """The size of the subset."""
    class_fractions: Annotated[tuple[float, ...], Key("class_shares")] = ()
    is_imbalanced: Annotated[bool, Key("is_uneven")] = False
    quantile: Annotated[float | None, Key("quantile")] = None
    """The quantile of the target that a regression predicts, or `None` for the mean."""
    chance_score: Annotated[float, Key("chance")] = 0.0
    """The score of the best constant prediction."""
    training_score: Annotated[float | None, Key("training_score")] = None
    validation_score: Annotated[float | None, Key("validation_score")] = None
    scored_sample_counts: Annotated[tuple[int, int], Key("scored_rows")] = (0, 0)
    """The sample sizes of those two scores. For imbalanced classes, the effective sample sizes."""
    recalls: Annotated[tuple[float | None, ...], Key("recalls")] = ()
    """Per class, if imbalanced. Computed on validation data for the classes that have enough samples there."""
    prior_adjusted_recalls: Annotated[tuple[float | None, ...], Key("fair_recalls")] = ()
    """The recalls after subtracting the log class priors from the logits."""
    baseline_score: Annotated[float | None, Key("reference_score")] = None
    """The best held-out score of the baseline models."""
    linear_score: Annotated[float | None, Key("linear_score")] = None

    input_scales: Annotated[tuple[float, float] | None, Key("input_sizes")] = None
    """The median and maximum over features of the root mean square, at the input of the first trainable kernel."""
    input_offset: Annotated[float, Key("input_offset")] = 0.0
    """The median over features of |mean| / std."""
    largest_feature_index: Annotated[int | None, Key("largest_column")] = None
    target_range: Annotated[tuple[float, float] | None, Key("target_span")] = None
    """For regression, the 2nd and the 98th percentile."""
    target_std: Annotated[float | None, Key("target_deviation")] = None
    target_mean: Annotated[float | None, Key("target_mean")] = None

    leaking_feature_index: Annotated[int | None, Key("telling_column")] = None
    """The feature that depends most strongly on the target."""
    leaking_feature_r2: Annotated[float, Key("telling_share")] = 0.0
    """The fraction of that feature's variance that the target explains."""
    score_without_leakage: Annotated[float | None, Key("score_without")] = None
    """The baseline score without the features that leak the target."""
    feature_count: Annotated[int, Key("columns")] = 0
    overlap_fraction: Annotated[float | None, Key("shared_rows")] = None
    """The fraction of validation samples that also occur in the training data."""
    duplicate_fraction: Annotated[float, Key("twin_rows")] = 0.0
    """The fraction of training samples that occur more than once in the training data."""
    is_high_cardinality: Annotated[bool, Key("has_rich_rows")] = False
    """Whether the features have so many distinct values that two samples are unlikely to be equal by chance."""

    feature_shifts: Annotated[tuple[float, ...], Key("feature_shifts")] = ()
    """The distance of the validation mean from the training mean, in standard deviations: by feature, or for all."""
    target_shift: Annotated[float, Key("target_shift")] = 0.0
    """The same for the targets. For classes, the total variation distance between the distributions."""
