"""Boundary inputs produce a correct result or a clear error, and are validated before generated code runs."""

import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import glassnet as gn
from glassnet import nn
from glassnet.training.arrays import compute_finite_range
from glassnet.utils import memory_limits


def copy_unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


MEMORY_LAYOUTS = {
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "strided": lambda array: np.repeat(array, 2, 0)[::2],
    "negative stride": lambda array: array[::-1].copy()[::-1],
    "unaligned": copy_unaligned,
}


def test_predictions_and_weights_are_independent_of_memory_layout(make_model, blobs, weights_equal):
    def fit_model(x, y):
        model = make_model(nn.Dense(3), backend=None)
        model.fit(x, y, steps=3, record=False)
        return model

    reference = fit_model(*blobs)
    for convert in MEMORY_LAYOUTS.values():
        assert weights_equal(fit_model(*map(convert, blobs)), reference)
        assert np.array_equal(reference.predict_proba(convert(blobs[0])), reference.predict_proba(blobs[0]))


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "message"),
    [
        ((0, 4), (0,), "no samples"),
        ((9, 0), (9,), "samples are empty"),
        ((9, 0, 3), (9,), "empty"),
        ((9, 4), (9, 0), "empty"),
    ],
)
def test_fit_rejects_empty_axes(make_model, x_shape, y_shape, message):
    with pytest.raises(ValueError, match=message):
        make_model().fit(np.zeros(x_shape), np.zeros(y_shape, int))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Conv2D(2, 7), "larger than the image, which is 6×6"),
        (nn.MaxPool2D(10**5, padding="same"), "exceeds the image size"),
        (nn.Conv2D(2, 3, strides=10**19), "exceeds the image size"),
    ],
)
def test_window_larger_than_image_raises_shape_error(make_model, layer, message):
    with pytest.raises(gn.ShapeError, match=message):
        make_model(layer, input_shape=(6, 6, 1))


def test_index_beyond_int32_raises_index_error():
    with pytest.raises(IndexError, match="4294967296"):
        gn.placeholder((None, 4))[:, [2**32]]


def test_huge_steps_batch_size_and_sample_weights_do_not_overflow(make_model, blobs, weights_equal, tmp_path):
    def interrupt(run):
        raise KeyboardInterrupt

    model, reference = make_model(), make_model()
    options = {"steps": 10**45, "batch_size": 10**30, "sample_weight": np.full(300, 1e308)}
    with pytest.raises(KeyboardInterrupt):
        model.fit(*blobs, **options, callbacks=[interrupt], checkpoint=tmp_path / "model")
    reference.fit(*blobs, steps=1, batch_size=None, sample_weight=np.ones(300))
    assert weights_equal(gn.load(tmp_path / "model"), reference)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_predict_rejects_overflowing_logits(make_model, batch_size):
    model = make_model(nn.Dense(3, init=2.0), input_shape=4)
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="NaN or infinity"):
            method(np.full((batch_size, 4), 3e38, np.float32))


@pytest.mark.parametrize("offset", [-9, -0.5, 0, 9])
def test_compute_finite_range_returns_extrema_and_rejects_nonfinite_values(offset):
    x = np.random.default_rng(0).random((3000, 300), np.float32) + offset
    x[0, 0], x[2000, 0] = offset, 1.5 + offset
    assert compute_finite_range(x, "x") == (x.min(), x.max())
    x[2500, 0] = offset - 1
    assert compute_finite_range(x, "x") == (x.min(), x.max())
    for value in (np.nan, -np.nan, np.inf, -np.inf):
        x[2999, 7] = value
        with pytest.raises(ValueError, match=r"x\[2999, 7\]"):
            compute_finite_range(x, "x")


def broadcast_ones(sample_count, *shape):
    return np.broadcast_to(np.float32(1), (sample_count, *shape))


OVERSIZED_OPERATIONS = {
    "layer 'dense_1'": lambda make_model: make_model(nn.Dense(10**9)).fit(broadcast_ones(2, 4), [0, 1]),
    "layer 'dense_5'": lambda make_model: make_model(
        nn.Sequential(*[nn.Dense(1000, init=0) for _ in range(99)]), input_shape=1000
    ),
    "Training this network": lambda make_model: make_model(nn.Dense(2, init=0)).fit(broadcast_ones(2, 800_000), [0, 1]),
    "Converting x": lambda make_model: make_model().fit(broadcast_ones(10_000, 10_000), np.arange(10_000) % 3),
    "The result for": lambda make_model: make_model(input_shape=4).predict(broadcast_ones(10**10, 4)),
    "The Jacobian": lambda make_model: gn.jacobian(x := gn.placeholder(10**4), x),
}


@pytest.mark.parametrize("message", OVERSIZED_OPERATIONS)
def test_oversized_operation_raises_memory_error_before_allocating(make_model, monkeypatch, message):
    monkeypatch.setattr(memory_limits, "get_available_memory", lambda: 70_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=f"{message}.* only 70 MB is free"):
            OVERSIZED_OPERATIONS[message](make_model)
        assert tracemalloc.get_traced_memory()[1] < 70_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")
def test_sigint_during_cli_import_prints_no_traceback():
    script = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, details: event == "import" and details[0] == "numpy" and signal.raise_signal(2))
from glassnet.__main__ import main
main()
"""
    process = subprocess.run([sys.executable, "-c", script, "train"], capture_output=True, check=False)
    assert (process.returncode, process.stderr) == (-signal.SIGINT, b"")
