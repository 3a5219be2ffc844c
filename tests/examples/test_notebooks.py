"""Runs the notebooks of examples/ and checks what their text claims. Also tests what `fit` displays in a notebook."""

import ast
from pathlib import Path
from xml.etree import ElementTree

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

pytestmark = pytest.mark.slow

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
DISPLAY_CELLS = {
    "setup": """
import threading, time
import numpy as np
import glassnet as gn
from glassnet import nn, optim

x = np.random.default_rng(0).normal(size=(100, 3))
y = x.sum(1) > 0

def fit_model(**options):
    model = gn.Model(nn.Sequential(nn.Dropout(0.1), nn.Dense(2)), seed=0, backend="array")
    model.fit(x, y, **options)
    return model
""",
    "live": """
image_published = threading.Event()
publish = get_ipython().display_pub.publish

def observe_output(data, *args, **kwargs):
    publish(data, *args, **kwargs)
    if "image/svg+xml" in data:
        image_published.set()

get_ipython().display_pub.publish = observe_output
stop_on_image = lambda run: image_published.wait(0.1) and run.stop()
model = fit_model(epochs=1000, validation_split=0.2, callbacks=[stop_on_image])
""",
    "silent": """
fit_model(verbose=False)
fit_model(record=False)
gn.MLPClassifier(backend="array").fit(x, y)
gn.TabularClassifier(backend="array", members=2, max_iter=2).fit(x, y)
thread = threading.Thread(target=fit_model)
thread.start()
thread.join()
""",
    "loop": "for _ in range(20): fit_model(epochs=1)",
    "verbose": "for _ in range(2): fit_model(epochs=1, verbose=True)",
    "estimator": "gn.MLPClassifier(backend='array', verbose=True).fit(x, y);",
    "diverged": """
try:
    gn.Model(nn.Dense(1), "squared_error", optim.SGD(9), seed=0, backend="array").fit(x, x[:, 0], epochs=50)
except gn.DivergenceError:
    pass
""",
    "weights": "np.array_equal(*(fit_model(verbose=flag).weights['dense_1/kernel'] for flag in (None, False)))",
    "no_worker": """
gn.report.notebook_curves._get_renderer(get_ipython())._process.kill()
fit_model();
""",
}


def execute_notebook(notebook, directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(directory / "ipython"))
        nbclient.NotebookClient(notebook, startup_timeout=300, resources={"metadata": {"path": directory}}).execute()


def evaluate_after_example(name, directory, expression):
    """Runs the example notebook, and returns the value of `expression`, which must be a literal, in its namespace."""
    notebook = nbformat.read(EXAMPLES_DIRECTORY / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(f"print(({expression}))"))
    execute_notebook(notebook, directory)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    return ast.literal_eval("".join(output.text for output in notebook.cells[-1].outputs))


def test_mnist_notebook(shared_data, tmp_path, monkeypatch):
    (tmp_path / "mnist").symlink_to(shared_data / "mnist")
    monkeypatch.setenv("GLASSNET_DATA", str(tmp_path))
    expression = "{name: dict(model.history) for name, model in models.items()}, test_accuracy"
    histories, test_accuracy = evaluate_after_example("mnist_networks", tmp_path, expression)
    accuracies = {name: history["val_accuracy"][-1] for name, history in histories.items()}
    gaps = {name: history["val_loss"][-1] - history["train_loss"][-1] for name, history in histories.items()}
    assert accuracies["softmax"] == pytest.approx(0.93, abs=0.015)
    assert histories["deep sigmoid"]["val_accuracy"][0] < 0.6
    assert histories["deep ReLU"]["val_accuracy"][0] > 0.9
    assert gaps["dropout"] < gaps["deep ReLU"]
    assert max(accuracies, key=accuracies.get) == "convolutional"
    assert test_accuracy > 0.975


def test_table_notebook(shared_data, tmp_path):
    (tmp_path / "titanic.csv").symlink_to(shared_data / "tables" / "titanic.csv")
    expression = (
        "float(accuracies['network']), list(explanation.importance), gn.diagnose(leaky_classifier)[0].to_dict()"
    )
    accuracy, columns, finding = evaluate_after_example("table_explanation", tmp_path, expression)
    assert accuracy > 0.77
    assert columns[0] == "sex"
    assert (finding["kind"], finding["where"]) == ("leakage", "column 'lifeboat'")


def test_pytorch_notebook(tmp_path):
    pytest.importorskip("torch")
    expression = "[([f.kind for f in gn.diagnose(m)][:1], m.history['val_accuracy'][-1]) for m in monitors.values()]"
    first_kinds, accuracies = zip(*evaluate_after_example("pytorch_debugging", tmp_path, expression), strict=True)
    assert first_kinds[:3] == (["training_loop"], ["loss_mismatch"], ["vanishing_gradients"])
    assert max(accuracies[:3]) < 0.25
    assert accuracies[3] > 0.9


def test_fit_displays_live_curves(tmp_path):
    cells = {name: nbformat.v4.new_code_cell(source) for name, source in DISPLAY_CELLS.items()}
    notebook = nbformat.v4.new_notebook(cells=list(cells.values()))
    execute_notebook(notebook, tmp_path)
    outputs = {name: [output.data for output in cell.outputs] for name, cell in zip(cells, notebook.cells, strict=True)}

    status, chart = outputs["live"]
    assert "stopped after" in status["text/plain"]  # so an image was displayed during training
    assert {"Loss", "Accuracy", "validation"} <= set(ElementTree.fromstring(chart["image/svg+xml"]).itertext())
    assert len(chart["image/svg+xml"]) < 60_000
    assert outputs["silent"] == []
    assert outputs["loop"][0]["text/plain"].startswith("fit 20 of this cell: step 4/4")
    assert "diverged" in outputs["diverged"][0]["text/plain"]
    for name, chart_count in {"loop": 1, "verbose": 2, "estimator": 1, "diverged": 1}.items():
        assert ["image/svg+xml" in data for data in outputs[name]] == [False, True] * chart_count
    assert outputs["weights"][-1]["text/plain"] == "True"
    assert "finished" in outputs["no_worker"][0]["text/plain"]
