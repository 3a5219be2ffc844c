"""The result of a check, its suggested fixes, and the numbers and layer names in its text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from glassnet.utils.providers import get_provider

AdviceStyle = Literal["python", "command", "estimator", "torch"]
"""Whether advice is formatted for `Model`, for `glassnet train`, for the estimators or for PyTorch."""

KINDS = {
    "vanishing_gradients": "Vanishing gradients",
    "exploding_gradients": "Exploding gradients",
    "dead_units": "Dead units",
    "saturated_units": "Saturated units",
    "learning_rate_too_high": "The learning rate is too high",
    "learning_rate_too_low": "The learning rate is too low",
    "bad_initialization": "Bad initialization",
    "unscaled_inputs": "Unscaled data",
    "overfitting": "Overfitting",
    "underfitting": "Underfitting",
    "too_much_regularization": "Too much regularization",
    "class_imbalance": "Rare classes are ignored",
    "leakage": "Leakage",
    "loss_mismatch": "The output does not suit the loss",
    "no_signal": "No signal in the data",
    "training_loop": "A bug in the training loop",
    "too_few_steps": "Too few training steps",
    "too_little_data": "Too little data",
    "distribution_shift": "Distribution shift",
}


@dataclass(frozen=True)
class Fix:
    """A suggested fix. `hyperparameters` are by their names in `Recipe`; without any, the fix is manual."""

    action: str
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    snippets: Mapping[AdviceStyle, str] = field(default_factory=dict)
    """The code or options to show, for each style in which they cannot be derived from `hyperparameters`."""
    edits: Mapping[str, Any] = field(default_factory=dict)
    """What an experiment needs besides: "input_scaling", "target_scaling", "output_activation", "duration_factor"."""


@dataclass(frozen=True)
class Trial:
    """One training of a copy of the model."""

    change: str
    """The code of the fix; empty for the unchanged model."""
    score: float | None
    """Accuracy, balanced accuracy, R² or D². `None` if training diverged."""
    step_count: int


@dataclass(frozen=True)
class Finding:
    kind: str
    where: str
    evidence: str
    fixes: tuple[Fix, ...] = field(default=(), repr=False)
    """Sorted by expected benefit, highest first."""
    layers: tuple[str, ...] = field(default=(), repr=False)
    """The names of the layers to mark on the graph."""
    advice: str = ""
    cause: str | None = None
    """For a symptom, the `kind` of the finding that causes it."""
    trials: tuple[Trial, ...] = field(default=(), repr=False)
    """The experiments, if any were run. Only the first finding has them."""
    experiment: str = ""
    """The results of `trials`, as text."""

    @property
    def title(self) -> str:
        return KINDS[self.kind]

    def to_dict(self) -> dict[str, Any]:
        field_names = "kind", "title", "where", "evidence", "advice", "cause"
        result = {name: getattr(self, name) for name in field_names} | {"layers": list(self.layers)}
        return result | ({"trials": list(map(asdict, self.trials))} if self.trials else {})

    def __str__(self) -> str:
        return f"{self.title} ({self.where}). {self.evidence} {self.advice} {self.experiment}".rstrip()

    def _repr_html_(self) -> str:
        return str(get_provider("render_findings_html")([self]))


def round_to_one_digit(value: float) -> float:
    return float(f"{value:.1g}")


def format_ratio(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g} times" if ratio < 1e6 else f"{ratio:.0e} times"


def format_layers(layers: Sequence[str]) -> str:
    if len(layers) > 3:
        return f"{len(layers)} layers, {layers[0]} to {layers[-1]}"
    return f"layers {', '.join(layers[:-1])} and {layers[-1]}" if len(layers) > 1 else f"layer {layers[0]}"
