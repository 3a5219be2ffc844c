"""Skip connections and changes during training, against the same network written by hand."""

import numpy as np
import pytest

import glassnet as gn
from glassnet import nn, optim, recipes
from glassnet.data.toy_datasets import TOY_DATASETS


@pytest.fixture(scope="module")
def xor():
    return gn.load_data("xor")


def train_recipe(data, **hyperparameters):
    recipe = recipes.Recipe("test", scaling="none", learning_rate=0.01, steps=12, **hyperparameters)
    model = recipes.make_model(recipe, data, backend="array")
    recipes.fit(model, recipe, data, record=False)
    return model


def test_skips_changes_and_stop_step_match_manual_training(xor):
    changes = (recipes.Change(4, learning_rate=0.1),)
    actual = train_recipe(xor, hidden=(4, 4), skips=(0, 1), changes=changes, stop_step=7)
    blocks = nn.Residual(nn.Dense(4, "relu"), shortcut=nn.Dense(4, bias=False)), nn.Residual(nn.Dense(4, "relu"))
    expected = gn.Model(nn.Sequential(*blocks, nn.Dense(2)), optimizer=optim.Adam(0.01), seed=0, backend="array")
    expected.fit(xor.train.x, xor.train.y, steps=4, batch_size=100, record=False)
    expected.optimizer.learning_rate = 0.1
    expected.fit(xor.train.x, xor.train.y, steps=3, batch_size=100, record=False)
    np.testing.assert_equal(dict(actual.weights), dict(expected.weights))


def test_later_dropout_changes_only_later_steps(xor):
    plain_losses = train_recipe(xor, hidden=(4, 4)).history.batch_losses
    losses = train_recipe(xor, hidden=(4, 4), changes=(recipes.Change(5, dropout=0.5),)).history.batch_losses
    assert (losses == plain_losses).tolist() == [True] * 5 + [False] * 7


@pytest.mark.parametrize(
    ("hyperparameters", "message"),
    [({"skips": (1,)}, "indices below 1"), ({"changes": (recipes.Change(1, dropout=1),)}, "dropout of a change")],
)
def test_invalid_skip_or_change_is_rejected(xor, hyperparameters, message):
    with pytest.raises(ValueError, match=message):
        train_recipe(xor, hidden=(4,), **hyperparameters)


@pytest.mark.parametrize("name", TOY_DATASETS)
def test_toy_dataset_has_three_splits(name):
    data = gn.load_data(name)
    assert (len(data.validation), len(data.test), bool(data.classes)) == (400, 400, name != "curve")


def test_file_takes_precedence_over_toy_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes").mkdir()
    with pytest.raises(gn.DataError, match="no class directories"):
        gn.load_data("shapes")
