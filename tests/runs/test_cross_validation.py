import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

import glassnet as gn
from glassnet.cli import app
from glassnet.data import DataError
from glassnet.data.folds import load_fold, split_folds
from glassnet.networks.holdout import predict_holdout
from glassnet.training import Callback

PATIENTS = np.arange(120) // 4
slow = pytest.mark.slow


@pytest.fixture
def write_table(tmp_path):
    def write(**columns):
        rng = np.random.default_rng(0)
        size = rng.normal(size=30)[PATIENTS] + rng.normal(0, 0.1, 120)
        columns |= {"size": size.round(3), "cost": (2 * size + rng.normal(size=120)).round(3), "ill": size > 0.2}
        lines = [",".join(map(str, row)) for row in (columns, *zip(*columns.values(), strict=True))]
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n")
        return tmp_path / "table.csv"

    return write


def run_command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def create_run(data, output_directory, cv=3, **hyperparameters):
    recipe = gn.recipes.choose(data, **{"hidden": (8,), "epochs": 4} | hyperparameters)
    return gn.recipes.new_run(recipe, data, output_directory, backend="array", cv=cv)


def test_each_row_is_scored_once_with_preprocessing_from_other_patients(write_table):
    data = gn.load_data(write_table(patient_id=PATIENTS), "ill", test_fraction=0)
    folds = [load_fold(data, indices) for indices in split_folds(data, 3)]
    assert sorted(np.concatenate([fold.test.rows for fold in folds])) == list(range(2, 122))
    for fold in folds:
        assert not set(PATIENTS[fold.train.rows - 2]) & set(PATIENTS[fold.test.rows - 2])
        assert fold.preprocessing.used_columns[0].fill_value == pytest.approx(np.median(fold.train.x[:, 0]))


@slow
def test_time_folds_train_only_on_the_past(write_table):
    data = gn.load_data(write_table(day=np.datetime64("2024-06-01") - np.arange(120)), "cost", test_fraction=0)
    folds = split_folds(data, 3)
    assert [fold["test"].tolist() for fold in folds] == [list(range(start, start + 30)) for start in (60, 30, 0)]
    assert [fold["train"].tolist() for fold in folds] == [list(range(start, 120)) for start in (90, 60, 30)]


@slow
@pytest.mark.parametrize("target", ["ill", "cost"])
def test_scores_are_those_of_the_pooled_folds_and_the_model_has_all_rows(write_table, tmp_path, target):
    data = gn.load_data(write_table(patient_id=PATIENTS), target, test_fraction=0)
    run = create_run(data, tmp_path / "run")
    recipe, predictions = run.recipe, np.empty_like(data.train.y)
    for indices in split_folds(data, 3):
        fold = load_fold(data, indices)
        model = gn.recipes.make_model(recipe, fold, backend="array")
        gn.recipes.fit(model, recipe, fold)
        predictions[indices["test"]] = model.predict(fold.test.x).ravel()
    run.train(baselines="none")

    reopened = gn.recipes.open_run(run.path)
    name, compute_score = ("accuracy", metrics.accuracy_score) if data.classes else ("r2", metrics.r2_score)
    assert reopened.results[f"test_{name}"] == pytest.approx(compute_score(data.train.y, predictions))
    lower, upper = reopened.scores.intervals[f"test_{name}"]
    assert lower < reopened.results[f"test_{name}"] < upper
    assert [fold.number for fold in reopened.cross_validation.folds] == [1, 2, 3]
    assert predict_holdout(reopened.model, reopened.recipe, reopened.data) is None
    assert len(reopened.load_out_of_fold()[0]) == len(reopened.data.train) == 120
    if not data.classes:
        assert np.less(*reopened.model.predict_interval(data.train.x)).all()


@slow
def test_resuming_keeps_the_finished_folds(write_table, tmp_path):
    class Interrupter(Callback):
        def on_start(self, run):
            raise KeyboardInterrupt

    def interrupt(fold):
        raise KeyboardInterrupt

    data = gn.load_data(write_table(), "ill", test_fraction=0)
    (expected := create_run(data, tmp_path / "expected")).train(baselines="none")
    create_run(data, tmp_path / "run")
    folds = []
    for options in ({"on_fold": interrupt}, {"on_fold": folds.append, "callbacks": [Interrupter()]}):
        with pytest.raises(KeyboardInterrupt):
            gn.recipes.open_run(tmp_path / "run", backend="array").train(baselines="none", **options)
    (run := gn.recipes.open_run(tmp_path / "run", backend="array")).train(on_fold=folds.append)
    assert tuple(folds) == expected.cross_validation.folds
    np.testing.assert_equal(dict(run.model.weights), dict(expected.model.weights))


@slow
def test_folds_give_the_validation_scores_if_there_is_a_test_set(write_table, tmp_path):
    data = gn.load_data(write_table(patient_id=PATIENTS), "ill")
    (run := create_run(data, tmp_path / "run")).train(baselines="none")
    samples, outputs = run.load_out_of_fold()
    assert sorted(samples.rows) == sorted(data.train.rows)
    assert run.results["val_accuracy"] == run.model.evaluate(samples.x, samples.y, outputs=outputs)["accuracy"]
    assert run.results["test_accuracy"] == run.model.evaluate(data.test.x, data.test.y)["accuracy"]
    assert "--test-fraction 0.2 --cv 3" in run.command


@slow
@pytest.mark.parametrize(
    ("options", "cv", "message"),
    [({"validation_fraction": 0.2}, 3, "Omit either"), ({}, 31, "too few groups for 31 folds")],
)
def test_impossible_folds_are_rejected_before_anything_is_written(write_table, tmp_path, options, cv, message):
    data = gn.load_data(write_table(patient_id=PATIENTS), "ill", test_fraction=0, **options)
    with pytest.raises(DataError, match=message):
        create_run(data, tmp_path / "run", cv)
    assert not (tmp_path / "run" / "run.json").exists()


@slow
def test_validation_rows_are_whole_groups(write_table, tmp_path):
    data = gn.load_data(write_table(patient_id=PATIENTS), "cost", test_fraction=0)
    (run := create_run(data, tmp_path / "run", cv=None, validation_split=0.2)).train(baselines="none")
    holdout = predict_holdout(run.model, run.recipe, data)
    assert np.unique(holdout.groups, return_counts=True)[1].tolist() == [4] * 6
    assert run.history["val_r2"][run.history["val_loss"].index(min(run.history["val_loss"]))] == pytest.approx(
        metrics.r2_score(holdout.y, holdout.outputs), abs=1e-4
    )


@slow
def test_command_prints_the_split_and_repeats_itself(write_table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = [
        "train",
        write_table(patient_id=PATIENTS),
        "--target",
        "ill",
        "--cv",
        "2",
        "--hidden",
        "8",
        "--epochs",
        "2",
    ]
    first = run_command(*arguments, "--json")
    assert "by group, keeping each 'patient_id' in one set, because it identifies 30 entities" in first.stderr
    result = json.loads(first.stdout)
    assert result["split"] == {"kind": "group", "column": "patient_id"}
    assert sum(fold["rows"] for fold in result["folds"]) == 120
    assert "linear_accuracy" in result
    report = (tmp_path / result["report"]).read_text("utf-8")
    assert "split by group" in report
    assert "Predictions on the out-of-fold rows" in report
    repeated = json.loads(
        run_command(*shlex.split(result["command"])[1:], "--json", "--no-report", "--baselines", "none").stdout
    )
    assert repeated["folds"] == result["folds"]
