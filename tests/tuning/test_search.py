"""`gn.tune` and `glassnet tune` with short trials."""

import json
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import glassnet as gn
from glassnet import recipes
from glassnet.cli import app
from glassnet.data import Part
from glassnet.runs import create_run
from glassnet.tuning import Range, budget
from glassnet.tuning.state import SearchState, TrialBudget

pytestmark = pytest.mark.slow


def summarize_trials(search):
    return [(trial.number, trial.point, trial.outcome, trial.errors) for trial in search.trials]


def interrupt_after(number):
    def on_trial(trial):
        if trial.number == number:
            raise KeyboardInterrupt

    return on_trial


def run_command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def test_the_best_trial_has_the_lowest_validation_loss_and_becomes_a_run(rings, tune_options):
    search = gn.tune(rings, trials=16, **tune_options)
    finished = [trial for trial in search.trials if trial.outcome == "finished"]
    assert [trial.number for trial in search.trials] == list(range(16))
    assert search.best_trial.scores["loss"] == min(trial.scores["loss"] for trial in finished)
    pruned = [trial for trial in search.trials if trial.outcome == "pruned"]
    assert pruned
    assert all(len(trial.errors) < len(search.best_trial.errors) for trial in pruned)

    run = recipes.open_run(search.path, backend="array")
    assert run.results["val_loss"] == pytest.approx(search.best_trial.scores["loss"])
    labels = rings.test.y
    assert run.results["test_accuracy"] == np.mean(run.model.predict(rings.test.x) == labels) > 0.95


def test_the_default_space_varies_every_hyperparameter(rings, tune_options):
    search = gn.tune(rings, trials=8, **tune_options | {"space": None, "epochs": None, "steps": 4})
    trial_recipes = [search.build_recipe(trial) for trial in search.trials[1:]]
    for name in ("activation", "batch_size", "l2", "dropout", "optimizer", "learning_rate"):
        assert len({getattr(recipe, name) for recipe in trial_recipes}) > 1
    assert (
        len({recipe.hidden[0] for recipe in trial_recipes}) > 1 < len({len(recipe.hidden) for recipe in trial_recipes})
    )


def test_a_table_is_searched_with_its_ensemble(rings, tune_options):
    search = gn.tune(rings, trials=2, members=2, **tune_options | {"model": None, "epochs": 2})
    assert search.model.network.member_count == 2
    assert search.state.trial_budget.split_count == 1
    assert search.results["test_accuracy"] > 0.8


def test_trials_lie_in_a_custom_space_and_integer_bounds_of_l2_are_continuous(rings, tune_options):
    tune_options["space"] |= {"width": [8], "l2": Range(0, 1)}
    search = gn.tune(rings, trials=4, **tune_options)
    assert all(recipe.hidden[0] == 8 and 0 < recipe.l2 < 1 for recipe in map(search.build_recipe, search.trials))


def test_fixed_hyperparameters_are_not_searched(rings, tune_options):
    fixed = {"hidden": [9], "learning_rate": np.float64(0.0123), "dropout": 0}
    search = gn.tune(rings, trials=6, **tune_options | {"space": {"batch_size": [512]}}, **fixed)
    values = {
        (recipe.hidden, recipe.learning_rate, recipe.dropout) for recipe in map(search.build_recipe, search.trials)
    }
    assert values == {((9,), 0.0123, 0)}


def test_the_test_set_is_used_once_and_does_not_affect_the_search(rings, tune_options, monkeypatch):
    class TrackedArray(np.ndarray):
        def __getitem__(self, index):
            reads.append(len(trials))
            return np.asarray(self)[index]

    reads, trials = [], []
    reference = gn.tune(rings, trials=5, **tune_options)
    flipped_data = replace(
        rings, test=Part(rings.test.x, np.where(rings.test.y == "inner", "outer", "inner").view(TrackedArray))
    )
    flipped = gn.tune(flipped_data, trials=5, overwrite=True, on_trial=trials.append, **tune_options)
    assert summarize_trials(flipped) == summarize_trials(reference)
    assert flipped.results["test_accuracy"] == pytest.approx(1 - reference.results["test_accuracy"])
    assert set(reads) <= {5}


def test_a_resumed_search_equals_an_uninterrupted_search(rings, tune_options, tmp_path):
    reference = gn.tune(rings, trials=10, **tune_options | {"out": tmp_path / "reference"})
    with pytest.raises(KeyboardInterrupt):
        gn.tune(rings, trials=10, on_trial=interrupt_after(2), **tune_options)
    with pytest.raises(KeyboardInterrupt):
        gn.tune(rings, trials=10, on_trial=interrupt_after(7), **tune_options)
    resumed_trials = []
    search = gn.tune(resume=tune_options["out"], on_trial=resumed_trials.append, backend="array", report=False)
    assert [trial.number for trial in resumed_trials] == [8, 9]
    assert summarize_trials(search) == summarize_trials(reference)
    assert search.results["test_loss"] == reference.results["test_loss"]


def test_a_search_is_not_replaced_without_overwrite(rings, tune_options):
    with pytest.raises(KeyboardInterrupt):
        gn.tune(rings, trials=3, on_trial=interrupt_after(0), **tune_options)
    with pytest.raises(FileExistsError, match="other data or hyperparameters"):
        gn.tune(rings, trials=3, seed=1, **tune_options)
    with pytest.raises(gn.DataError, match="has changed"):
        gn.tune(replace(rings, checksum="another"), resume=tune_options["out"])
    results = gn.tune(rings, trials=3, **tune_options).results
    with pytest.raises(FileExistsError, match="finished search"):
        gn.tune(rings, trials=3, **tune_options)
    with pytest.raises(ValueError, match="no more trials"):
        gn.tune(resume=tune_options["out"], trials=4)
    assert gn.tune(resume=tune_options["out"], report=False).results == results


def test_names_are_normalized_and_numpy_scalars_are_accepted(rings, tune_options):
    del tune_options["space"]["batch_size"]
    tune_options["space"] |= {"Batch-Size": np.array([256]), "depth": Range(*np.array([1, 2]))}
    search = gn.tune(rings, trials=2, metric="Accuracy", **tune_options)
    assert search.trials[1].point["batch_size"] == 256
    assert search.best_trial.errors[-1] == 1 - search.best_trial.scores["accuracy"]
    assert SearchState.read(tune_options["out"] / "search.json").config.space["depth"].is_integer


def test_trials_that_diverge_do_not_end_the_search(rings, tune_options):
    tune_options["space"] |= {"rate_factor": [1.0, 1e12], "activation": ["relu"]}
    search = gn.tune(rings, trials=8, optimizer="momentum", **tune_options)
    diverged = [trial for trial in search.trials if trial.outcome == "diverged"]
    assert len(search.trials) == 8
    assert {trial.point["rate_factor"] for trial in diverged} == {1e12}
    assert search.run.status == "finished"


def test_the_error_reports_that_all_trials_diverged(rings, tune_options):
    with pytest.raises(ValueError, match=r"None of the 2 trials finished\. Training diverged"):
        gn.tune(rings, trials=2, optimizer="sgd", learning_rate=1e15, **tune_options)


def test_a_diverged_final_run_falls_back_to_the_next_trial(rings, tune_options, monkeypatch):
    attempted_recipes = []

    def create_diverging_first_run(directory, recipe, *arguments, **options):
        attempted_recipes.append(recipe)
        recipe = recipe.overridden(optimizer="sgd", learning_rate=1e15) if len(attempted_recipes) == 1 else recipe
        return create_run(directory, recipe, *arguments, **options)

    monkeypatch.setattr("glassnet.tuning.search.create_run", create_diverging_first_run)
    search = gn.tune(rings, trials=3, **tune_options)
    assert search.best_trial == search.state.ranking[1]
    assert search.recipe == search.build_recipe(search.best_trial)


def test_a_small_regression_uses_several_validation_splits(tmp_path, tune_options):
    x = np.random.default_rng(0).normal(size=(120, 3)).astype(np.float32)
    np.savez(tmp_path / "few.npz", x=x, y=500 + 20 * x[:, 0])
    search = gn.tune(tmp_path / "few.npz", trials=2, **tune_options | {"epochs": 40})
    assert len(set(search.best_trial.errors)) == search.state.trial_budget.split_count == 5
    assert search.results["test_r2"] > 0.8


def test_the_time_limit_is_respected(rings, tune_options, monkeypatch):
    """On a fake clock with 1 ms per sample, the base recipe alone would exceed the limit."""
    now = [0.0]
    over_batches = gn.Function.over_batches

    def advance_clock(self, *values, batch_size, order=None):
        now[0] += 1e-3 * len(order) if self.graph_function.updates else 0
        return over_batches(self, *values, batch_size=batch_size, order=order)

    monkeypatch.setattr(gn.Function, "over_batches", advance_clock)
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    base = replace(recipes.choose(rings), hidden=(16,), epochs=50, validation_split=0.2, batch_size=64)
    search = gn.tune(rings, minutes=1.5, recipe=base, **tune_options | {"epochs": None})
    assert 70 < now[0] <= 90
    assert len(search.trials) > 10
    assert budget.count_processed_samples(search.recipe, rings) > 5 * search.state.trial_budget.sample_count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"minutes": 0}, "minutes"),
        ({"trials": 0}, "trials"),
        ({"metric": "f1"}, "metric"),
        ({"learning_rat": 0.1}, "learning_rate"),
        ({"space": {"widht": [8]}}, "width"),
        ({"space": {"dropout": (0.1, 0.5)}}, "Range"),
        ({"space": {"dropout": Range(0.1, 1.5)}}, "1.5"),
        ({"space": {"activation": ["relu", "rleu"]}}, "rleu"),
        ({"space": {"batch_size": Range(8.0, 64.0)}}, "integer"),
        ({"space": {"width": [0]}}, "0"),
        ({"space": {"rate_factor": [0]}}, "rate_factor"),
        ({"space": {"width": [8]}, "hidden": (4,)}, r"fixed hyperparameters \(.*hidden"),
        ({"batch_size": 0, "space": None}, "batch_size"),
        ({"epochs": 0}, "epochs"),
    ],
)
def test_invalid_arguments_are_rejected_before_a_directory_is_created(arguments, message, rings, tune_options):
    with pytest.raises((ValueError, TypeError), match=message):
        gn.tune(rings, **tune_options | arguments)
    assert not tune_options["out"].exists()


@pytest.mark.parametrize(
    "corrupt_text",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"finished"', "7"),
        lambda text: text.replace('"depth": 2', '"height": 2'),
        lambda text: text.replace('"winner": null', '"winner": 9'),
        lambda text: text.replace('"loss": 0', '"gain": 0'),
    ],
)
def test_a_damaged_state_file_is_named_in_the_error(corrupt_text, rings, tune_options):
    with pytest.raises(KeyboardInterrupt):
        gn.tune(rings, trials=3, on_trial=interrupt_after(1), **tune_options)
    path = tune_options["out"] / "search.json"
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(ValueError, match=r"search\.json (is corrupt|was written by a newer)"):
        gn.tune(rings, resume=tune_options["out"])


@pytest.mark.parametrize(("module", "package"), [("optuna", "optuna"), ("distributed", "dask[distributed]")])
def test_a_missing_extra_gives_the_install_command(module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "glassnet.runs.dask_client", raising=False)
    result = run_command("tune", "digits", "--cluster", "never connected to")
    assert result.exit_code == 1
    assert f'pip install "{package}>=' in result.stderr


def test_a_killed_command_resumes_and_prints_a_reproducing_command(rings_file, tmp_path):
    out, common_options = tmp_path / "search", ["--backend", "array", "--json"]
    arguments = ["tune", rings_file, "--target", "ring", "--hidden", "16", "--batch-size", "256", "--epochs", "3"]
    arguments += ["--set", "validation_split=0.2", "--minutes", "60", "--threads", "2", "--out", out, *common_options]
    with subprocess.Popen([sys.executable, "-m", "glassnet", *arguments], stderr=subprocess.DEVNULL) as process:
        while not ((out / "search.json").exists() and len(SearchState.read(out / "search.json").trials) > 2):
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    saved_trials = SearchState.read(out / "search.json").trials

    result = json.loads(run_command("tune", "--resume", out, "--trials", len(saved_trials) + 2, *common_options).stdout)
    assert SearchState.read(out / "search.json").trials[:-2] == saved_trials
    assert sorted(trial["number"] for trial in result["trials"]) == list(range(len(saved_trials) + 2))
    assert result["run"] == str(out)
    assert result["train_seconds"] > 0

    reproduced = run_command(
        *shlex.split(result["command"])[1:], "--out", tmp_path / "reproduced", "--no-report", *common_options
    )
    assert json.loads(reproduced.stdout)["test_loss"] == result["test_loss"]
    page = (out / "trials.html").read_text("utf-8")
    assert "<h1>rings &amp; &#39;co&#39;.csv</h1>" in page
    assert page.count('<tr class="') == len(result["trials"])
    assert (out / "report.html").exists()


def test_a_version_1_search_resumes(digits, tmp_path):
    (tmp_path / "search.json").write_bytes(Path(__file__).with_name("search-version-1.json").read_bytes())
    resumed_trials = []
    search = gn.tune(digits, resume=tmp_path, on_trial=resumed_trials.append, backend="array", report=False)
    assert [trial.number for trial in resumed_trials] == [4, 5]
    assert search.build_recipe(search.trials[1]).hidden == (512, 256)


@pytest.mark.parametrize(("wide_error", "expected_number"), [(0.0160, 1), (0.0175, 0)])
def test_on_images_the_wider_network_is_selected_only_in_a_tie(wide_error, expected_number):
    """The standard error of 1.5% on 6,000 rows is 0.16%."""
    state = SearchState.read(Path(__file__).with_name("search-version-1.json"))
    narrow, wide = sorted(state.trials, key=lambda trial: trial.number)[:2]
    trials = replace(narrow, errors=(0.015,)), replace(wide, errors=(wide_error,))
    assert (
        replace(state, trials=trials, trial_budget=TrialBudget(None, 1, tie_sample_count=6000)).ranking[0].number
        == expected_number
    )
    assert replace(state, trials=trials).ranking[0].number == 0


def test_a_layer_hyperparameter_can_be_fixed_for_a_named_recipe_without_hidden_layers(digits, tmp_path):
    options = {"recipe": "softmax", "dropout": 0.3, "steps": 2, "backend": "array", "report": False}
    search = gn.tune(digits, trials=2, out=tmp_path / "search", **options)
    recipe = search.build_recipe(search.trials[1])
    assert (len(recipe.hidden), recipe.dropout) == (2, 0.3)
    with pytest.raises(ValueError, match="would have no effect"):
        gn.tune(digits, trials=2, out=tmp_path / "other", hidden=(), **options)
