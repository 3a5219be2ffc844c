"""The options of `predict` and `evaluate` that override a classifier's stored threshold."""

from dataclasses import dataclass
from typing import Annotated

from glassnet.cli.load_model import LoadedModel
from glassnet.cli.parameters import Option
from glassnet.model.decisions import assign_positive_class


@dataclass(frozen=True)
class DecisionOptions:
    threshold: Annotated[
        float | None, Option(metavar="P", help="Of two classes, predict the positive one from this probability.")
    ] = None
    positive_class: Annotated[
        str | None, Option(metavar="LABEL", help="The positive class. By default the run's, or the second.")
    ] = None

    def apply_to_model(self, loaded: LoadedModel) -> None:
        model, stored_class = loaded.model, loaded.model.positive_class
        if self.positive_class is not None:
            assign_positive_class(model, self.positive_class, loaded.preprocessing.target.class_names)
        if self.threshold is not None:
            model.threshold = self.threshold
        elif model.threshold is not None and model.positive_class != stored_class:
            raise ValueError("The model's stored threshold is for the other class. Pass --threshold too.")
