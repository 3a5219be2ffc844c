"""Run directories from Python, and `run.json` as a stored format."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import glassnet as gn
from glassnet import recipes
from glassnet.cli import app
from glassnet.recipes import Recipe, Stage

# Never change this: it is what the first release wrote.
VERSION_1 = """{
"format": "glassnet-run", "version": 1,
"recipe": {"name": "mine", "description": "", "stages": [{"filters": 8, "size": 3, "padding": "same", "repeats": 1,
  "strides": 1}], "hidden": [16], "activation": "relu", "normalization": "none", "dropout": 0.0, "init": null,
  "output_init": null, "bias_init": 0.0, "augment": {"shift": 1}, "loss": "cross_entropy", "label_smoothing": 0.0,
  "l2": 0.0, "l2_mean": 0.0, "class_weight": null, "optimizer": "adam", "optimizer_settings": {"beta2": 0.9},
  "learning_rate": 0.01, "schedule": "constant", "average": null, "batch_size": 32, "epochs": 2, "steps": null,
  "validation_split": 0.1, "keep_best": false, "plots_test": false, "evaluate_every": null, "scaling": "standard"},
"command": "glassnet train photos", "seed": 3, "backend": null, "threads": null, "device": null,
"status": "finished", "error": null, "results": {"train_seconds": 1.5, "steps": 82, "test_accuracy": 0.5},
"data": {"source": "photos", "target": null, "task": null, "drop": [], "categorical": [], "test_fraction": 0.2,
  "validation_fraction": 0.0, "test_data": null, "validation_data": null, "seed": 3, "image_size": [8, 6],
  "cache_folder": null, "checksum": "crc32:00000000"}
}"""


def test_a_version_1_run_opens(tmp_path):
    (tmp_path / "run.json").write_text(VERSION_1)
    run = recipes.open_run(tmp_path)
    assert (run.status, run.seed, run.results["test_accuracy"]) == ("finished", 3, 0.5)
    assert (run.recipe.stages, run.recipe.hidden, run.data_config.image_size) == ((Stage(8),), (16,), (8, 6))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "newer release"),
        ('"glassnet-run"', '"other"', "its format is 'other'"),
        ('"hidden": [16]', '"hidden": "wide"', r"corrupt.*got `str` - at `\$\.recipe\.hidden`"),
        ('"finished"', '"lost"', "corrupt.*'lost'"),
        ('"data": {', '"data": {{', "corrupt"),
        ('"data"', '"dota"', "'data' is missing"),
    ],
)
def test_a_damaged_or_newer_run_is_rejected(tmp_path, old, new, message):
    (tmp_path / "run.json").write_text(VERSION_1.replace(old, new))
    with pytest.raises(ValueError, match=rf"run\.json.*{message}"):
        recipes.open_run(tmp_path)


def test_the_case_of_an_optimizer_name_does_not_reset_the_learning_rate():
    recipe = recipes.get("deep-relu").overridden(optimizer="RMSProp", learning_rate=0.02)
    assert recipe.overridden(steps=5).learning_rate == 0.02


def rerun_command(run):
    _, *arguments = shlex.split(run.command)
    result = CliRunner().invoke(app, [*arguments, "--no-report", "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return recipes.open_run(json.loads(result.stdout)["run"])


@pytest.mark.parametrize(
    "recipe",
    [
        recipes.get("wide").overridden(hidden=(5,), optimizer="adam", steps=2, l2=0.1),
        replace(recipes.get("sprint"), hidden=(), steps=2, epochs=None, learning_rate=None),
        replace(recipes.get("deep-dropout"), hidden=(), steps=2),
        Recipe("mine", stages=(Stage(4),), hidden=(3,), steps=2, label_smoothing=0.2, bias_init=-0.1),
    ],
    ids=lambda recipe: recipe.name,
)
def test_the_command_of_a_run_reproduces_its_recipe(tmp_path, monkeypatch, recipe):
    monkeypatch.chdir(tmp_path)
    np.savez("images.npz", x=np.random.default_rng(0).integers(0, 256, (30, 8, 8), np.uint8), y=np.arange(30) % 2)
    reproduced = rerun_command(recipes.new_run(recipe, gn.load_data("images.npz"), backend="array"))
    assert replace(reproduced.recipe, name=recipe.name, description=recipe.description) == recipe


def test_the_command_of_a_run_quotes_file_and_column_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = tmp_path / "it's $HOME; a table.csv"
    table.write_text('-y,"a,b","""c""",d\n' + "".join(f"{row % 2},{row},{row % 3},{row % 7}\n" for row in range(30)))
    data = gn.load_data(table, "-y", drop=["a,b"], categorical=['"c"'], test_fraction=0.3, seed=4)
    run = recipes.new_run(recipes.choose(data, steps=3), data, seed=2, backend="array")
    run.train()
    reproduced = rerun_command(run)
    assert reproduced.data_config == run.data_config
    assert reproduced.results["test_loss"] == run.results["test_loss"]


def test_the_report_of_a_regression_lists_a_loss_other_than_the_default(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savez(tmp_path / "rows.npz", x=x, y=x[:, 0])
    data = gn.load_data(tmp_path / "rows.npz")
    run = recipes.new_run(recipes.choose(data, steps=2, loss="absolute_error"), data, tmp_path / "run", backend="array")
    run.train()
    assert "<dt>loss</dt><dd>absolute_error</dd>" in gn.write_report(run, run.report_path).read_text("utf-8")
