import json

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

import glassnet as gn
from glassnet.cli import app
from glassnet.data import DataError, read_examples, read_inputs

TEMPERATURES = np.random.default_rng(0).normal(15, 2, 41).round(1).tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (TEMPERATURES + [-999] * 5, (-999,)),
        (TEMPERATURES + [-200] * 9, (-200,)),
        ([*TEMPERATURES, -9999, -888, -888, 999.9, 999.9], (-9999, -888, 999.9)),
        ([1, 2, 3, 4, 5, 98, 99], (98, 99)),
        ([*range(0, 90_000, 2000), -999], (-999,)),
        (TEMPERATURES + [0] * 9, ()),
        (TEMPERATURES + [-1] * 9, ()),
        ([*TEMPERATURES, -200], ()),
        ([*range(100, 990, 20), 999, 999, 999], ()),
        ([*range(18, 90), 99, 99], ()),
        ([49, 79, 129, 999], ()),
        ([5, 10, 12, 99], ()),
        ([*range(-90, 300, 7), -100, -100, -100, -100], ()),
    ],
)
def test_codes_are_detected_only_far_from_the_other_values(load_columns, values, codes):
    data = load_columns(a=values)
    assert data.preprocessing.columns[0].missing_codes == codes
    is_code = np.isin(values, codes)
    np.testing.assert_array_equal(data.train.x[: len(values), 0][~is_code], np.float32(values)[~is_code])
    if codes:
        np.testing.assert_array_equal(data.train.x[: len(values), 1], is_code)
    assert ["--missing-codes none" in notice for notice in data.notices] == [True] * bool(codes)


def test_common_monetary_amounts_are_not_codes(load_columns):
    amounts = list(range(5, 150, 4))
    data = load_columns(
        price=amounts + [999] * 3, balance=[*amounts, -98], refund=amounts + [-500] * 4, cost=[*amounts, -999]
    )
    assert [column.missing_codes for column in data.preprocessing.columns] == [(), (), (), (-999,)]


def test_a_code_that_is_evident_in_one_column_applies_to_a_wider_one(load_columns):
    data = load_columns(a=TEMPERATURES + [-200] * 9, b=[*range(2, 1500, 35), -200])
    assert [column.missing_codes for column in data.preprocessing.columns] == [(-200,), (-200,)]


@pytest.mark.parametrize(
    ("option", "expected"),
    [("none", [(), ()]), ([], [(), ()]), (0, [(0,), (0,)]), (["B=0"], [(-999,), (0,)]), (["a=none"], [(), ()])],
)
def test_the_user_overrides_the_detection(load_columns, option, expected):
    data = load_columns({"missing_codes": option}, a=TEMPERATURES + [-999] * 5, b=[0, 90, 120])
    assert [column.missing_codes for column in data.preprocessing.columns] == expected


@pytest.mark.parametrize(("option", "message"), [("many", "must be a number"), ("c=0", "no column 'c'")])
def test_an_invalid_override_is_rejected(load_columns, option, message):
    with pytest.raises(DataError, match=message):
        load_columns({"missing_codes": option}, a=[1, 2, 3])


def test_a_coded_regression_target_is_missing_but_a_class_numbered_99_is_not(load_columns):
    data = load_columns(a=[1, 2, 3], y=TEMPERATURES + [-999] * 5)
    assert data.train.y.tolist() == TEMPERATURES
    assert read_examples({"a": [1, 2], "y": [-999, 14]}, data.preprocessing).y.tolist() == [14]
    assert load_columns(a=[1, 2, 3], y=[1, 2, 99]).classes == (1, 2, 99)


def test_the_command_stores_the_codes_and_onnx_applies_them(write_rows, tmp_path):
    rows = [[value, index % 3, f"{index}h 30m", "uv"[index % 2]] for index, value in enumerate(TEMPERATURES)]
    path, run = write_rows([["a", "b", "took", "y"], *rows]), tmp_path / "run"
    arguments = ["train", path, "--target", "y", "--missing-codes=-999,-888,b=0", "--epochs", 1, "--out", run]
    result = CliRunner().invoke(app, [*map(str, arguments), "--backend", "array", "--no-report", "--json"])
    assert result.exit_code == 0, result.stderr
    assert "--missing-codes=-999 --missing-codes=-888 --missing-codes b=0" in gn.recipes.open_run(run).command
    assert "reader-version" not in json.loads((run / "run.json").read_text())["command"]

    model = gn.load(run, backend="array")
    x = read_inputs({"a": [-888, 14], "b": [1, 0], "took": ["6h", "36h"]}, model.preprocessing).x
    assert x[:, 0].tolist() == [model.preprocessing.columns[0].fill_value, 14]
    gn.export_onnx(model, tmp_path / "model.onnx", inputs="matrix")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {session.get_inputs()[0].name: np.float32([[-888, 1, 0.25], [14, 0, 1.5]])}
    np.testing.assert_allclose(session.run(["probabilities"], feed)[0], model.predict_proba(x), atol=1e-5)
