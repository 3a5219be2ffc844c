import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import glassnet as gn
from glassnet import nn
from glassnet.training.network import Network


def build_cnn():
    return nn.Sequential(nn.Conv2D(4, 3, activation="relu"), nn.MaxPool2D(), nn.Flatten(), nn.Dense(10))


def test_predictions_are_independent_of_input_container_and_dtype(make_model, blobs, backend):
    x, y = np.abs(np.rint(blobs[0])), blobs[1]
    model = make_model(backend=backend)
    model.fit(x, y, epochs=1)
    expected, read_only = model.predict_proba(x), x.copy()
    read_only.flags.writeable = False
    for equivalent in (
        x.astype(np.float64),
        x.astype(np.int32),
        x.tolist(),
        np.asfortranarray(x),
        read_only,
        x.astype(object),
    ):
        assert np.array_equal(model.predict_proba(equivalent), expected)
    np.testing.assert_allclose(model.predict_proba(x.astype(np.uint8)), expected, atol=1e-6)
    assert model.predict(x[:0]).shape == (0,)


def test_integer_pixels_match_float_pixels_scaled_by_255(make_model, digits, backend):
    x, y = digits.train.x, digits.train.y
    model = make_model(build_cnn(), backend=backend)
    model.fit(x, y, epochs=3)
    assert model.evaluate(digits.test.x, digits.test.y)["accuracy"] > 0.85
    expected = model.predict_proba(x[:9])
    for equivalent in (x[:9] / 255, x[:9].astype(np.int64), x[:9, :, :, 0]):
        np.testing.assert_allclose(model.predict_proba(equivalent), expected, atol=1e-5)
    with pytest.raises(ValueError, match="divide by 255"):
        model.predict(x.astype(np.float32))
    with pytest.raises(ValueError, match="from 0 to 255"):
        model.predict(x.astype(np.int32) * 2)


def test_model_trained_on_unscaled_floats_rejects_integer_pixels(make_model, digits):
    model = make_model(build_cnn())
    model.fit(digits.train.x.astype(np.float32), digits.train.y, steps=1)
    with pytest.raises(ValueError, match="scaled as in training"):
        model.predict(digits.test.x)


def test_fit_and_predict_do_not_copy_inputs(make_model):
    x, y = np.random.default_rng(0).integers(256, size=(40_000, 32, 32, 1), dtype=np.uint8), np.arange(40_000) % 3
    model = make_model(nn.Sequential(nn.Flatten(), nn.Dense(3)))
    tracemalloc.start()
    model.fit(x, y, steps=2, validation_split=0.5)
    model.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * x.nbytes


def test_classification_scores_match_scikit_learn(make_model, blobs):
    x, y = blobs
    model = make_model(label_smoothing=0.2, l2=0.01)
    model.fit(x, 10 * y + 5, epochs=1)
    expected = {
        "loss": metrics.log_loss(y, model.predict_proba(x)),
        "accuracy": np.mean(model.predict(x) == 10 * y + 5),
    }
    assert model.evaluate(x, 10 * y + 5) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("columns", [0, [0], [0, 1]])
def test_regression_keeps_the_shape_of_y_and_matches_scikit_learn(make_model, blobs, columns):
    x, y = blobs[0], 2 * blobs[0][:, columns] + 1
    model = make_model(units=np.size(columns), loss="squared_error")
    model.fit(x, y)
    predicted, scores = model.predict(x), model.evaluate(x, y)
    mse = metrics.mean_squared_error(y, predicted)
    assert predicted.shape == y.shape
    assert scores["r2"] == pytest.approx(metrics.r2_score(y, predicted, multioutput="variance_weighted"))
    assert scores["r2"] > 0.9
    expected = mse, mse**0.5, metrics.mean_absolute_error(y, predicted)
    assert (scores["loss"], scores["rmse"], scores["mae"]) == pytest.approx(expected, rel=1e-5)


def test_linear_regression_accepts_one_dimensional_x_and_y(make_model):
    x = np.linspace(-1, 1, 50)
    model = make_model(lambda x: nn.Dense(1)(x)[:, 0], loss="squared_error", optimizer=gn.optim.SGD(0.3))
    model.fit(x, np.array(list(3 * x + 1), object), epochs=40)
    np.testing.assert_allclose(model.predict([0, 2]), [1, 7], rtol=1e-3)


def test_one_hot_targets_match_integer_labels(make_model, blobs, weights_equal):
    label_model, one_hot_model = make_model(), make_model()
    label_model.fit(*blobs, validation_split=0.2, class_weight={0: 2})
    one_hot_model.fit(blobs[0], np.eye(3)[blobs[1]], validation_split=0.2, class_weight={0: 2})
    assert weights_equal(label_model, one_hot_model)
    assert one_hot_model.evaluate(*blobs) == label_model.evaluate(*blobs)


def test_binary_cross_entropy_supports_binary_and_multilabel_targets(make_model, blobs):
    x, y = blobs[0], np.where(blobs[1] == 0, "yes", "no")
    binary = make_model(units=1, loss="binary_cross_entropy")
    binary.fit(x, y)
    assert np.mean(binary.predict(x) == y) == binary.evaluate(x, y)["accuracy"] > 0.95
    assert binary.evaluate(x, y)["loss"] == pytest.approx(metrics.log_loss(y, binary.predict_proba(x)), rel=1e-4)
    multilabel = make_model(units=4, loss="binary_cross_entropy")
    multilabel.fit(x, x > 1)
    assert np.mean(multilabel.predict(x) == (x > 1)) == pytest.approx(multilabel.evaluate(x, x > 1)["accuracy"])
    assert multilabel.evaluate(x, x > 1)["accuracy"] > 0.9


def test_custom_loss_function_matches_builtin_loss(make_model, blobs, weights_equal):
    builtin_model, custom_model = (
        make_model(),
        make_model(loss=lambda logits, targets: -gn.mean(gn.sum(targets * nn.log_softmax(logits), 1))),
    )
    for model in (builtin_model, custom_model):
        model.fit(*blobs, epochs=2)
    assert weights_equal(builtin_model, custom_model)
    assert custom_model.evaluate(*blobs) == pytest.approx(builtin_model.evaluate(*blobs))


def test_multi_input_multi_output_model_trains_with_shared_layer(make_model, blobs, backend):
    encoder = nn.Dense(16, "relu", name="encoder")

    def network(left, right):
        encodings = gn.concatenate([encoder(left), encoder(right)], axis=1)
        return nn.Dense(3)(encodings), nn.Dense(1)(encodings)

    x, y = (blobs[0], blobs[0][::-1]), (blobs[1], blobs[0][::-1, 3])
    model = make_model(network, loss=["cross_entropy", "squared_error"], loss_weights=[1, 0.5], backend=backend)
    history = model.fit(x, y, validation_split=0.2)
    assert history["val_output_1/accuracy"][-1] > 0.9
    assert history["val_output_2/r2"][-1] > 0.9
    assert [name for name in model.weights if "kernel" in name] == [
        "encoder/kernel",
        "dense_1/kernel",
        "dense_2/kernel",
    ]
    assert [output.shape for output in model.predict(x)] == [(300,), (300,)]


def test_model_from_graph_nodes_accepts_integer_inputs(make_model):
    tokens, embedding_table = gn.placeholder((None, 2), "int32", "tokens"), gn.variable(np.zeros((6, 2)), "table")
    embeddings = gn.gather(embedding_table, tokens)
    model = make_model([gn.sum(embeddings, axis=1)])
    x = np.random.default_rng(0).integers(6, size=(200, 2))
    model.fit(x, x.sum(1) > 5, epochs=30)
    assert model.evaluate(x, x.sum(1) > 5)["accuracy"] > 0.95
    assert np.array_equal(model.activations(x, embeddings), model.weights["table"][x])


def test_model_rebuilt_from_graph_matches_original(make_model, blobs):
    first = make_model()
    first.fit(*blobs, epochs=1)
    second = make_model(Network(first.network.inputs, first.network.outputs))
    assert second.summary() == first.summary()
    assert np.array_equal(second.activations(blobs[0], "dense_1"), first.activations(blobs[0], "dense_1"))
    assert second.fit(*blobs, epochs=1)["loss"] < first.history["loss"]


def test_model_exposes_weights_hyperparameters_activations_and_summary(make_model, blobs):
    hidden = nn.Dense(2, "relu", mask=np.eye(4, 2))
    model = make_model(nn.Sequential(hidden, nn.Dropout(0.5), nn.BatchNorm(), nn.Dense(3, name="out")), l2=0.1)
    model.fit(*blobs, epochs=1)
    assert np.array_equal(model.weights["dense_1/kernel"] != 0, np.eye(4, 2))
    model.weights.update({"dense_1/kernel": np.ones((4, 2)), "dense_1/bias": [0, 0]})
    assert np.array_equal(model.activations(blobs[0], hidden), np.maximum(blobs[0][:, :2], 0))
    assert (model.settings["dropout_1/rate"], model.settings["loss/l2"]) == pytest.approx((0.5, 0.1))
    assert model.summary().splitlines() == [
        "layer        output  weights",
        "x            4",
        "dense_1      2            10",
        "dropout_1    2",
        "batchnorm_1  2             8",
        "out          3             9",
        "23 trainable weights, and 4 more that are not trained",
    ]


def test_hyperparameter_set_before_first_fit_is_used(make_model, blobs, weights_equal):
    reference, modified = make_model(l2=0.5), make_model(l2=0.1, input_shape=(4,))
    modified.settings["loss/l2"] = 0.5
    for model in (reference, modified):
        model.fit(*blobs, epochs=1)
    assert weights_equal(reference, modified)


def test_directly_called_layers_keep_weights_and_unique_names(make_model, blobs):
    encoder = nn.Sequential(nn.Dense(5), nn.Dense(5))
    x = gn.placeholder((None, 4))
    expected = encoder(x).eval({x: blobs[0]})
    model = make_model(nn.Sequential(encoder, nn.Dense(3)), input_shape=(4,))
    assert np.array_equal(model.activations(blobs[0], encoder.layers[1]), expected)
    assert [name.removesuffix("/bias") for name in model.weights if "bias" in name] == list(model.network.layers)


def insert_nan(x):
    x = x.copy()
    x[290, 2] = np.nan
    return x


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda model, x, y: model.predict(x), "no weights yet"),
        (lambda model, x, y: model.fit(insert_nan(x), y), r"x\[290, 2\] is nan"),
        (lambda model, x, y: model.fit(x.astype(np.float64) * 1e300, y), r"x\[0, 0\] is inf as a float32"),
        (lambda model, x, y: model.fit(x, y) and model.predict(insert_nan(x)), r"x\[290, 2\] is nan"),
        (lambda model, x, y: model.fit(x, y[1:]), "300 samples but y has 299"),
        (lambda model, x, y: model.fit(x[:0], y[:0]), "no samples"),
        (lambda model, x, y: model.fit(x, x[:, 0]), "continuous values.*squared_error"),
        (lambda model, x, y: model.fit(x, np.arange(300) % 4), "4 classes.*last layer has 3"),
        (lambda model, x, y: model.fit(x, [None, *y[1:]]), "None at index 0"),
        (lambda model, x, y: model.fit(x, x[:, :3]), "probabilities from 0 to 1"),
        (lambda model, x, y: model.fit(x, np.eye(4)[y]), r"has shape \(None, 3\), but y has shape \(300, 4\)"),
        (lambda model, x, y: model.fit(x.reshape(300, 2, 2), y), "Add Flatten"),
        (lambda model, x, y: model.fit(x.astype(str), y), "numeric array"),
        (lambda model, x, y: model.fit(x, y, validation_data=(x, y + 1)), "label 3, which is not among"),
        (lambda model, x, y: model.fit(x, y, validation_data=(x[:, 1:], y)), r"samples of shape \(4,\)"),
        (
            lambda model, x, y: model.fit(x, y, validation_data=(insert_nan(x), y)),
            r"In validation_data: x\[290, 2\] is nan",
        ),
        (lambda model, x, y: model.fit(x, y, epochs=1, steps=1), "mutually exclusive"),
        (lambda model, x, y: model.fit(x, y, batch_size=0), "batch_size must be"),
        (lambda model, x, y: model.fit(x, y, sample_weight=-y), "non-negative"),
        (lambda model, x, y: model.fit(x, y, class_weight={7: 1}), "labels among"),
        (lambda model, x, y: model.fit(x, y) and model.predict(x[0]), r"x\[None\]"),
        (lambda model, x, y: model.fit(x, y) and model.weights["kernel"], "dense_1/kernel"),
    ],
)
def test_invalid_input_raises_descriptive_error(make_model, blobs, invalid_call, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        invalid_call(make_model(), *blobs)


def test_rejected_fit_does_not_set_classes(make_model, blobs):
    model = make_model()
    with pytest.raises(ValueError, match="nan"):
        model.fit(insert_nan(blobs[0]), blobs[1])
    model.fit(blobs[0], blobs[1] + 7, steps=1)
    assert model.classes.tolist() == [7, 8, 9]


def test_public_names_exist_and_cli_import_defers_heavy_modules():
    assert all(hasattr(module, name) for module in (gn, gn.nn, gn.optim) for name in module.__all__)
    heavy_modules = "{'sklearn', 'scipy', 'pandas', 'matplotlib', 'rich.console', 'llvmlite.binding'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, glassnet.cli.tune; assert not {heavy_modules} & set(sys.modules)"],
        check=True,
    )
