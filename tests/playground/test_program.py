"""The layers in the copied Python are those of the playground's model."""

from dataclasses import replace

import numpy as np
import pytest

import glassnet as gn
from glassnet import nn, recipes
from glassnet.playground.presets import PRESETS
from glassnet.playground.program import format_network

CUSTOM_RECIPE = recipes.Recipe(
    "custom", stages=(recipes.Stage(4, strides=2),), hidden=(6, 6), skips=(0, 1, 2), dropout=0.1
)
RECIPES = {name: preset.recipe for name, preset in PRESETS.items()} | {
    "layer_norm": replace(CUSTOM_RECIPE, normalization="layer", activation="selu"),
    "keras_initializer": replace(CUSTOM_RECIPE, init="he_uniform"),
    "delayed_dropout": replace(CUSTOM_RECIPE, dropout=0, changes=(recipes.Change(5, dropout=0.5),)),
}


@pytest.fixture(scope="module")
def digits():
    return gn.load_data("digits")


def test_network_lists_layers_without_default_arguments():
    recipe = recipes.Recipe("test", stages=(recipes.Stage(8, 5),), hidden=(16,), dropout=0.25, output_init="zeros")
    assert format_network(recipe, (28, 28, 1), 10).splitlines() == [
        "nn.Sequential(",
        "    nn.Conv2D(8, 5, padding='same', activation='relu'),",
        "    nn.MaxPool2D(2, padding='same'),",
        "    nn.Flatten(),",
        "    nn.Dense(16, activation='relu'),",
        "    nn.Dropout(0.25),",
        "    nn.Dense(10, init='zeros'),",
        ")",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_formatted_network_builds_same_model(name, digits):
    recipe = RECIPES[name]
    network = eval(format_network(recipe, digits.train.x.shape[1:], 10), {"nn": nn, "recipes": recipes})
    actual, expected = (recipes.make_model(recipe, digits, network=value, backend="array") for value in (network, None))
    np.testing.assert_equal(dict(actual.settings), dict(expected.settings))
    np.testing.assert_equal(dict(actual.weights), dict(expected.weights))
    np.testing.assert_equal(actual.predict_proba(digits.test.x[:2]), expected.predict_proba(digits.test.x[:2]))


def test_custom_network_keeps_its_dropout_rate_when_learning_rate_changes():
    data, recipe = gn.load_data("xor"), recipes.Recipe("test", steps=2, changes=(recipes.Change(1, learning_rate=0.1),))
    network = nn.Sequential(nn.Dense(4), nn.Dropout(0.25), nn.Dense(2))
    model = recipes.make_model(recipe, data, network=network, backend="array")
    recipes.fit(model, recipe, data, record=False)
    assert model.settings["dropout_1/rate"] == 0.25
    with pytest.raises(ValueError, match="network cannot be combined with members=2"):
        recipes.make_model(replace(recipe, members=2), data, network=network)
