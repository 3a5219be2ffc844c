"""The configuration from which the network, the page's controls, its URL and the copied Python are all derived."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from glassnet.networks import Recipe
from glassnet.utils.json_schema import Key, from_json, to_json
from glassnet.utils.validation import lookup_by_name

Settings = Mapping[str, Any]
"""JSON values by the name of a field of `PlaygroundConfig` or of its recipe."""

EMPTY_RECIPE = Recipe("playground")
EXTRA_FIELDS = (
    *("output_init", "bias_init", "augment", "label_smoothing", "l2_mean", "class_weight", "optimizer_settings"),
    "average",
)
"""Those that have no control on the page. Presets and fixes set them."""
# A URL can set no other field. Among those are `backbone` and `backbone_directory`, which download or read files.
RECIPE_FIELDS = (
    *("stages", "hidden", "skips", "activation", "init", "normalization", "dropout", "scaling", "loss", "l2"),
    *("optimizer", "learning_rate", "schedule", "batch_size", "steps", "keep_best", "changes", *EXTRA_FIELDS),
)
_TEXT_SETTINGS = "data", "target"


@dataclass(frozen=True)
class PlaygroundConfig:
    data: Annotated[str, Key("data")]
    """A name in the `DataCatalog`, never a path."""
    recipe: Annotated[Recipe, Key("recipe")] = EMPTY_RECIPE
    target: Annotated[str | None, Key("target")] = None
    drop: Annotated[tuple[str, ...], Key("drop")] = ()
    seed: Annotated[int, Key("seed")] = 0

    def to_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = to_json(self)
        recipe = settings.pop("recipe")
        return settings | {name: recipe[name] for name in RECIPE_FIELDS}

    def list_differences(self, other: PlaygroundConfig) -> dict[str, Any]:
        """The settings of this configuration that `other` does not share."""
        other_settings = other.to_settings()
        return {name: value for name, value in self.to_settings().items() if value != other_settings[name]}

    def with_settings(self, changes: Settings) -> PlaygroundConfig:
        """Raises `ValueError` for an unknown name, or a value of the wrong type."""
        settings = self.to_settings()
        for name in changes:
            lookup_by_name("setting", name, settings)
        settings |= changes
        recipe = {name: settings.pop(name) for name in RECIPE_FIELDS} | {"name": EMPTY_RECIPE.name}
        try:
            return from_json(PlaygroundConfig, settings | {"recipe": recipe})
        except ValueError as error:
            raise ValueError(f"A setting has an invalid value. {error}.") from None

    def with_recipe(self, recipe: Recipe) -> PlaygroundConfig:
        """Takes only the `RECIPE_FIELDS`, and omits the skip connections of blocks that do not exist."""
        values = {name: getattr(recipe, name) for name in RECIPE_FIELDS}
        values["skips"] = tuple(index for index in recipe.skips if index < len(recipe.stages) + len(recipe.hidden))
        return replace(self, recipe=replace(EMPTY_RECIPE, **values))

    def to_query(self) -> str:
        """The settings that differ from the defaults, as in `data=spiral&hidden=[8,8]&activation=tanh`."""
        values = {
            name: value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            for name, value in self.list_differences(PlaygroundConfig("")).items()
        }
        return urlencode(values, safe="[],:{}")

    @classmethod
    def from_query(cls, query: str) -> PlaygroundConfig:
        settings: dict[str, Any] = dict(parse_qsl(query))
        for name in settings.keys() - _TEXT_SETTINGS:
            with suppress(json.JSONDecodeError):  # a string has no quotes
                settings[name] = json.loads(settings[name])
        return cls("").with_settings(settings)
