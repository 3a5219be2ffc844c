"""The playground's state, and the actions of the page on it. It lives in the server, so a reload loses nothing."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from glassnet.model import Model
from glassnet.networks import Change, make_model
from glassnet.networks.validation import validate_hyperparameters
from glassnet.playground import sizing
from glassnet.playground.config import EXTRA_FIELDS, PlaygroundConfig
from glassnet.playground.datasets import DataCatalog, DataEntry, LoadedData
from glassnet.playground.findings import format_settings
from glassnet.playground.observer import PageObserver
from glassnet.playground.presets import PRESETS, RECIPE_PRESETS
from glassnet.playground.state_store import StateStore
from glassnet.playground.trainer import Trainer
from glassnet.recording import Recording
from glassnet.recording.model_source import ModelSource
from glassnet.training import History
from glassnet.utils.validation import lookup_by_name, validate_int

_LIVE_SETTINGS = {"learning_rate", "dropout"}
_MAX_PIN_COUNT = 4


@dataclass(frozen=True)
class PinnedRun:
    config: PlaygroundConfig
    source: ModelSource
    """Its history, and no weights."""
    step: int
    score: str


class Session:
    """An action that raises leaves the state unchanged. The caller holds `lock` during each action."""

    def __init__(self, source: str = "spiral") -> None:
        self.store, self.catalog, self.lock = StateStore(), DataCatalog(), threading.RLock()
        self._is_playing = False
        self._speed: int | None = None
        self._pins: dict[str, PinnedRun] = {}
        self._pin_numbers = itertools.count(1)
        self._preset_name: str | None = None
        self.open_entry(self.catalog.resolve_argument(source))

    @property
    def config(self) -> PlaygroundConfig:
        return self._observer.config

    @property
    def _is_open(self) -> bool:
        return hasattr(self, "trainer")

    def close(self) -> None:
        self.trainer.close(wait=True)

    def select_data(self, name: str) -> None:
        self.open_entry(self.catalog.get_entry(name))

    def select_target(self, target: str) -> None:
        self.open_entry(self.data.entry, target)

    def open_entry(self, entry: DataEntry, target: str | None = None) -> None:
        """The network is kept between toy datasets. Other data gets its default network."""
        data = self._load_data(entry, PlaygroundConfig(entry.name, target=target))
        keeps_network = self._is_open and sizing.is_planar(data.dataset) and sizing.is_planar(self.data.dataset)
        recipe = self._get_current_config().recipe if keeps_network else sizing.build_default_recipe(data.dataset)
        if keeps_network and not self.data.dataset.classes:
            recipe = replace(recipe, loss="cross_entropy")
        config = PlaygroundConfig(entry.name, target=data.dataset.origin.target).with_recipe(recipe)
        self._start_training(config, data, resets_speed=not keeps_network)

    def select_preset(self, name: str) -> None:
        preset = lookup_by_name("preset", name, PRESETS)
        if name in RECIPE_PRESETS and self.data.entry.path and self.data.dataset.is_images:
            config, data = self.config, self.data  # the user's own images, or their copy of MNIST
        else:
            config = PlaygroundConfig(preset.data)
            data = self._load_data(self.catalog.get_entry(preset.data), config)
        config = config.with_recipe(sizing.convert_epochs_to_steps(preset.recipe, data.dataset))
        self._start_training(config, data, is_playing=True, resets_speed=True, preset_name=name)

    def open_query(self, query: str) -> None:
        """Trains the configuration in a URL."""
        config = PlaygroundConfig.from_query(query)
        data = self._load_data(self.catalog.get_entry(config.data), config)
        config = replace(config, target=data.dataset.origin.target)
        self._start_training(config, data, resets_speed=data is not self.data)

    def configure(self, settings: dict[str, Any]) -> None:
        """The learning rate and dropout change in mid-run, and `steps` extends a run. Others start a new one."""
        trainer, config = self.trainer, self._get_current_config().with_settings(settings)
        if settings.keys() <= {"optimizer", "init", "l2"}:  # each resets the hyperparameters that depend on it
            config = config.with_recipe(self._get_current_config().recipe.overridden(**settings))
            config = config.with_settings(settings)
        is_in_progress = not trainer.has_ended and trainer.displayed_step > 0
        if is_in_progress and settings.keys() <= _LIVE_SETTINGS and None not in settings.values():
            self._change_in_mid_run(Change(0, **{name: getattr(config.recipe, name) for name in settings}))
        elif settings.keys() == {"steps"} and config.recipe.schedule == "constant" and not trainer.error:
            replay_step = trainer.step if trainer.step < (config.recipe.steps or 0) else 0
            self._start_training(self.config.with_settings(settings), self.data, replay_step=replay_step)
        else:
            self._start_training(config, self._load_data(self.catalog.get_entry(config.data), config))

    def apply_fix(self, settings: dict[str, Any]) -> None:
        """Trains again with `settings`, and pins the current run for comparison."""
        pin = self.trainer.call(self._capture_run)
        self._start_training(self._get_current_config().with_settings(settings), self.data, is_playing=True, pin=pin)

    def set_playing(self, is_playing: bool) -> None:
        if is_playing and self.trainer.has_ended:
            self._start_training(self._get_current_config(), self.data, is_playing=True)
        else:
            self._is_playing = is_playing
            self.trainer.set_playing(is_playing)
            self._publish_state()

    def advance_step(self) -> None:
        self._is_playing = False
        self.trainer.request_step()
        self._publish_state()

    def reset(self) -> None:
        self._start_training(self._get_current_config(), self.data, is_playing=False)

    def set_speed(self, speed: int | None) -> None:
        self._speed = None if speed is None else validate_int("speed", speed)
        self.trainer.set_speed(self._speed)
        self._publish_state()

    def pin_run(self) -> None:
        if (pin := self.trainer.call(self._capture_run)) is None:
            raise ValueError("There is no curve to pin yet. Train for longer first.")
        self._add_pin(pin)
        self._show_pins()

    def unpin_run(self, name: str) -> None:
        self._pins.pop(name, None)
        self._show_pins()

    def _get_current_config(self) -> PlaygroundConfig:
        """The configuration that the controls show, in which the changes so far have become the initial values."""
        return self.config.with_recipe(self.config.recipe.apply_changes(self.trainer.displayed_step))

    def _load_data(self, entry: DataEntry, config: PlaygroundConfig) -> LoadedData:
        if self._is_open and self.data.matches(entry, config):
            return self.data
        with self.show_activity(f"Loading {entry.name}…"):
            return LoadedData(entry, entry.load_dataset(config.target, config.drop))

    @contextmanager
    def show_activity(self, description: str) -> Iterator[None]:
        self.store.publish({"activity": description})
        try:
            yield
        finally:
            self.store.publish({"activity": None})

    def _start_training(
        self,
        config: PlaygroundConfig,
        data: LoadedData,
        *,
        is_playing: bool | None = None,
        resets_speed: bool = False,
        replay_step: int = 0,
        preset_name: str | None = None,
        pin: PinnedRun | None = None,
    ) -> None:
        dataset = data.dataset
        recipe = sizing.complete_recipe(config.recipe, dataset)
        backend = sizing.select_training_backend(recipe, dataset)
        try:
            model = make_model(recipe, dataset, seed=config.seed, backend=backend, preprocessing=dataset.preprocessing)
        except TypeError as error:  # `optimizer_settings` and `augment` are keyword arguments
            raise ValueError(f"A setting has an invalid value: {error}.") from None

        if self._is_open:
            self._observer.close()
            if (data.entry, config.target) != (self.data.entry, self.config.target):
                self._pins, self._preset_name = {}, None
        if pin:
            self._add_pin(pin)
        self._preset_name = preset_name or self._preset_name
        self._is_playing = self._is_playing if is_playing is None else is_playing
        self._speed = sizing.select_default_speed(recipe, dataset) if resets_speed else self._speed
        self.catalog.entries[data.entry.name] = data.entry
        self.data: LoadedData = data
        self.trainer: Trainer = Trainer(model, recipe, dataset, self._speed, replay_step)
        self._observer: PageObserver = PageObserver(self.store, self.trainer, config)
        self._observer.pinned = {name: pin.source for name, pin in self._pins.items()}
        self._observer.show_status()
        self._publish_state()
        self.trainer.start(self._observer, self._is_playing)

    def _change_in_mid_run(self, change: Change) -> None:
        trainer, observer = self.trainer, self._observer

        def add_change() -> tuple[PlaygroundConfig, int]:
            step = trainer.displayed_step
            changes = (*trainer.recipe.changes, replace(change, step=step))
            recipe, config = replace(trainer.recipe, changes=changes), self.config
            validate_hyperparameters(recipe, trainer.data, ())
            config = config.with_recipe(replace(config.recipe, changes=changes))
            if recipe.has_dropout == trainer.recipe.has_dropout:
                trainer.recipe, observer.config = recipe, config
                observer.show_live_settings()
            return config, step

        config, step = trainer.call(add_change)
        if config is not observer.config:  # the graph has no dropout layers, so a new one is trained to the same step
            self._start_training(config, self.data, replay_step=step)
        self._publish_state()

    def _capture_run(self) -> PinnedRun | None:
        """`None` if it has no curve yet."""
        model: Model = self.trainer.model
        if not model.history.evaluations:
            return None
        history: Any = History.from_json(model.history.to_json())
        source = ModelSource("pinned", Recording(), history)
        return PinnedRun(self.config, source, model.step, next(iter(self._observer.scores.values())))

    def _add_pin(self, pin: PinnedRun) -> None:
        pins = [*self._pins.items(), (f"run {next(self._pin_numbers)}", pin)]
        self._pins = dict(pins[-_MAX_PIN_COUNT:])

    def _show_pins(self) -> None:
        self._observer.pinned = {name: pin.source for name, pin in self._pins.items()}
        self._publish_state()
        if self.trainer.status not in ("training", "replaying", "failed"):
            self.trainer.call(self._observer.show_result)

    def _publish_state(self) -> None:
        config = self.config
        pins = [
            {
                "name": name,
                "step": pin.step,
                "score": pin.score,
                "differences": format_settings(pin.config.list_differences(config)),
                "query": pin.config.to_query(),
            }
            for name, pin in self._pins.items()
        ]
        default_settings = PlaygroundConfig("").to_settings()
        cleared_settings = {name: default_settings[name] for name in EXTRA_FIELDS}
        extra_settings = config.list_differences(config.with_settings(cleared_settings))
        weights = self.trainer.model.network.weights.values()
        self.store.publish(
            {
                "settings": config.to_settings() | {"steps": self.trainer.recipe.steps},
                "extraSettings": {"summary": format_settings(extra_settings), "defaults": cleared_settings},
                "query": config.to_query(),
                "weightCount": sum(weight.value.size for weight in weights if weight.trainable),
                "data": self.data.describe(),
                "files": [name for name, entry in self.catalog.entries.items() if entry.path],
                "preset": self._preset_name,
                "speed": self._speed,
                "isPlaying": self._is_playing,
                "pins": pins,
            }
        )
