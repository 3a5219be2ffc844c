"""The configuration and its URL, the limits on a network, and the state that a page receives."""

import json
from pathlib import Path

import pytest

import glassnet as gn
from glassnet import recipes
from glassnet.diagnosis import Finding
from glassnet.diagnosis.finding import Fix
from glassnet.playground.config import PlaygroundConfig
from glassnet.playground.findings import describe_finding
from glassnet.playground.presets import LESSON_PRESETS, PRESETS
from glassnet.playground.sizing import complete_recipe
from glassnet.playground.state_store import StateStore


@pytest.mark.parametrize("name", PRESETS)
def test_query_round_trips_preset(name):
    config = PlaygroundConfig("a&b=#1.csv", target="12", drop=("x,y", "猫"), seed=3).with_recipe(PRESETS[name].recipe)
    assert PlaygroundConfig.from_query(config.to_query()) == config


def test_query_lists_only_changed_settings():
    config = PlaygroundConfig("xor").with_settings({"hidden": [8, 4], "activation": "tanh"})
    assert config.to_query() == "data=xor&hidden=[8,4]&activation=tanh"


def test_every_lesson_and_recipe_is_a_preset():
    lesson_paths = Path(__file__).parents[2].glob("examples/*.py")
    assert {path.stem for path in lesson_paths} == LESSON_PRESETS.keys()
    assert recipes.RECIPES.keys() <= PRESETS.keys()


@pytest.mark.parametrize(
    ("query", "message"),
    [("backbone_directory=weights", "backbone_directory"), ("hidden=wide", "invalid value.*hidden")],
)
def test_invalid_query_is_rejected(query, message):
    with pytest.raises(ValueError, match=message):
        PlaygroundConfig.from_query(f"data=xor&{query}")


@pytest.mark.parametrize(
    ("hyperparameters", "error_type", "message"),
    [
        ({"hidden": (10**6, 10**6)}, MemoryError, "1,000,004,000,000 weights needs .* GB"),
        ({"hidden": (0,)}, ValueError, "number of units"),
        ({"hidden": (2,) * 25}, ValueError, "at most 24 hidden layers"),
        ({"stages": (recipes.Stage(4),)}, ValueError, "need images"),
        ({"steps": 10**8}, ValueError, "at most 10,000,000"),
    ],
)
def test_unusable_network_is_rejected_before_it_is_built(hyperparameters, error_type, message):
    with pytest.raises(error_type, match=message):
        complete_recipe(recipes.Recipe("test", **hyperparameters), gn.load_data("xor"))


def test_fix_without_button_names_its_command():
    fix = Fix("use a backbone", snippets={"command": "--backbone resnet18"})
    description = describe_finding(Finding("too_little_data", "the data", "", (fix,)), PlaygroundConfig("xor"))
    assert description["fixes"][0]["label"] == "Use a backbone (glassnet train --backbone resnet18)"


def test_slow_page_receives_only_latest_changed_values():
    store = StateStore()
    store.publish({"spec": {"marks": []}, "step": 0})
    version = json.loads(store.wait_for_changes(0, timeout=0))["version"]
    for step in range(1, 4):
        store.publish({"spec": {"marks": []}, "step": step})
    assert not store.is_fetched
    assert json.loads(store.wait_for_changes(version, timeout=0))["values"] == {"step": 3}
    assert store.is_fetched
