"""The page, in a real browser."""

import json
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import glassnet as gn
from glassnet import nn, optim, report

pytestmark = pytest.mark.slow


def get_chart_titles(page):
    """The titles of the visible charts, each of which must have been rendered."""
    assert not page.locator(".chart:visible:not(:has(svg))").count()
    return set(page.locator("figure h3").all_inner_texts())


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_slider_playback_views_and_labels_work_in_browser(open_page, classifier, planar_data, class_names, tmp_path):
    frame = pd.DataFrame(planar_data[0], columns=["</script><script>alert(1)</script>", "$猫$"])
    page = open_page(gn.write_report(classifier, tmp_path / "report.html", (frame, planar_data[1])).as_uri())
    assert get_chart_titles(page) >= {
        "Loss", "Accuracy", "Gradient by layer over time", "Activations", "Weights", "Confusion matrix",
        "Worst mistakes", "Decision boundary", "Importance of each column",
    }  # fmt: skip
    assert page.locator("#classes td:first-child").all_text_contents() == class_names
    assert {"$猫$", "<script>", "<b>猫</b>", frame.columns[0]} <= set(page.locator("svg text").all_text_contents())
    assert page.locator("img, b").count() == 0

    steps = [snapshot.step for snapshot in classifier.recording.moments]
    graph, norms = page.locator("#layers"), classifier.recording.layer_gradients()[:, 1]
    final_svg = graph.inner_html()
    page.locator("#slider").fill("3")
    graph.get_by_text(re.compile(f"step {steps[3]}$")).wait_for()
    assert f"{norms[3]:#.2g}" in graph.locator("text").all_text_contents()
    assert graph.inner_html() != final_svg

    page.get_by_role("button", name="Operations").click()
    page.locator("#operations").get_by_text(re.compile(f"step {steps[3]}$")).wait_for()
    assert not graph.is_visible()
    page.get_by_role("button", name="Layers", exact=True).click()

    page.get_by_role("button", name="Play").click()
    page.get_by_role("button", name="Play").wait_for()  # it reads "Pause" until the end
    assert page.locator("#step").inner_text() == f"step {steps[-1]}"
    assert graph.inner_html() == final_svg

    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.querySelector('#layers svg').clientWidth < 360")
    page.wait_for_selector("html[aria-busy=false]")
    assert fits_viewport(page)


def test_a_diverged_convolutional_regression_in_a_narrow_dark_viewport(open_page, tmp_path):
    rng = np.random.default_rng(0)
    data = rng.integers(256, size=(40, 6, 8, 3), dtype=np.uint8), rng.normal(size=40)
    network = nn.Sequential(nn.Conv2D(4, 3, activation="elu"), nn.Flatten(), nn.Dense(1))
    model = gn.Model(network, "squared_error", optim.SGD(1e20), seed=0, backend="array")
    with pytest.raises(gn.DivergenceError):
        model.fit(*data)
    url = gn.write_report(model, tmp_path / "report.html", data).as_uri()
    page = open_page(url, color_scheme="dark", viewport={"width": 380, "height": 800})
    assert get_chart_titles(page) >= {"Predicted against actual", "Residuals", "Feature maps of the convolutions"}
    assert page.locator(".status").inner_text() == "diverged"
    assert "learning rate" in page.locator(".findings").inner_text()
    assert "not finite" in page.locator("#layers").inner_text()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 14, 19)"
    assert fits_viewport(page)


def test_charts_are_legible_on_a_phone_and_on_paper(open_page, classifier, planar_data, tmp_path):
    url = gn.write_report(classifier, tmp_path / "report.html", planar_data).as_uri()
    page = open_page(url, color_scheme="dark", viewport={"width": 360, "height": 700})
    page.evaluate(
        """() => {
          const getFontSize = (text) => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b);
          window.measurePage = () => ({
            fontSize: Math.min(...[...document.querySelectorAll(".panel:not([hidden]) text")].map(getFontSize)),
            graphWidth: document.querySelector("#layers svg").width.baseVal.value,
            theme: document.documentElement.dataset.theme,
          });
          addEventListener("afterprint", () => (window.printed = measurePage()));
        }"""  # noqa: E501
    )
    assert page.evaluate("measurePage().fontSize") >= 10
    page.set_viewport_size({"width": 1280, "height": 700})
    page.wait_for_function("measurePage().graphWidth > 1000")
    page.pdf(format="A4")
    printed = page.evaluate("printed")
    assert (printed["theme"], printed["fontSize"] >= 10, printed["graphWidth"] <= 700) == ("light", True, True)
    page.wait_for_function("measurePage().graphWidth > 1000 && measurePage().theme === 'dark'")


def test_a_comparison_lists_what_differed(open_page, planar_data, tmp_path):
    models = {}
    for name, size in {"<i>small": 8, "large": 64}.items():
        models[name] = gn.Model(nn.Dense(8), seed=0, backend="array")
        models[name].fit(*planar_data, epochs=2, batch_size=size, validation_split=0.2, record=2)
    page = open_page(gn.write_report(models, tmp_path / "both.html").as_uri())
    assert page.locator("thead th").all_inner_texts() == list(models)
    assert page.locator("#differing :is([scope], td)").all_inner_texts() == ["batch size", "8", "64"]
    assert "Accuracy on the validation rows" in get_chart_titles(page)


def test_the_live_page_follows_training_and_ends_with_the_full_report(open_page, planar_data):
    model, stop_requested = gn.Model(nn.Dense(8), seed=0, backend="array"), threading.Event()
    watch, server_started = report.Watch(model, planar_data, browser=False), threading.Event()

    def train_model():
        with watch:
            server_started.set()
            model.fit(
                *planar_data, epochs=10**5, callbacks=[watch, lambda run: stop_requested.wait(0.05) and run.stop()]
            )

    (thread := threading.Thread(target=train_model)).start()
    try:
        server_started.wait()
        page = open_page(watch.url)
        page.locator("#layers").get_by_text("dense_1").wait_for()
        assert page.locator(".status").inner_text() == "training"
        steps = page.locator(".results").inner_text()
        page.get_by_role("button", name="Operations").focus()
        page.wait_for_function("steps => document.querySelector('.results').innerText !== steps", arg=steps)
        assert page.evaluate("document.activeElement.dataset.view") == "operations"
    finally:
        stop_requested.set()
    page.get_by_role("heading", name="Confusion matrix").wait_for()
    thread.join()
    assert page.locator(".status").inner_text() == "stopped"


def test_live_server_is_private_stops_on_exit_and_preserves_weights(planar_data):
    def fetch_text(url):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.read().decode()

    watched_model, reference_model = (
        gn.Model(nn.Sequential(nn.Dropout(0.1), nn.Dense(8)), seed=0, backend="array") for _ in "ab"
    )
    reference_model.fit(*planar_data, epochs=2)
    with report.Watch(watched_model, browser=False) as watch:
        assert watch.url.startswith("http://127.0.0.1:")
        assert "Waiting" in fetch_text(watch.url)
        for path in ["/", "/content", "/wrong/"]:
            with pytest.raises(urllib.error.HTTPError, match="404"):
                fetch_text(re.match(r"http://[^/]*", watch.url)[0] + path)
        watched_model.fit(*planar_data, epochs=2, callbacks=[watch])
        assert "dense_1" in fetch_text(f"{watch.url}content")
        watch._final_page_sent.set()
    assert not watch._server._thread.is_alive()
    assert np.array_equal(watched_model.weights["dense_1/kernel"], reference_model.weights["dense_1/kernel"])


def test_a_report_holds_no_features_of_a_table(tmp_path):
    x = np.random.default_rng(0).uniform(1e5, 1e6, size=(50, 3)).round()
    model = gn.Model(nn.Sequential(nn.Rescale(1e-6), nn.Dense(2)), seed=0, backend="array")
    model.fit(x, np.arange(50) % 2, steps=3)
    html = gn.write_report(model, tmp_path / "report.html", (x, np.arange(50) % 2)).read_text("utf-8")
    content = html[html.index("<main>") : html.index("</main>")]
    assert "Worst mistakes" in content
    assert not [value for value in x.ravel() if f"{value:.0f}" in content]


def two_head_network(a, b):
    joined = gn.concatenate([a, b], 1)
    return nn.Dense(2)(joined), nn.Dense(1)(joined)


@pytest.mark.parametrize("case", ["untrained", "unrecorded", "two heads", "sequences", "one row", "estimator", "NaN"])
def test_unusual_models_have_reports_whose_charts_can_be_drawn(case, planar_data, tmp_path):
    x, y = planar_data[0][:24], np.arange(24) % 2
    model, data = gn.Model(nn.Dense(2), input_shape=(2,), backend="array"), (x, y)
    if case == "two heads":
        model, data = gn.Model(two_head_network, ["cross_entropy", "squared_error"], backend="array"), ((x, x), (y, y))
    elif case == "sequences":
        model, data = gn.Model(nn.Dense(2), backend="array"), (x.reshape(8, 3, 2), y.reshape(8, 3))
    elif case == "estimator":
        model = gn.MLPRegressor(hidden_layer_sizes=(3,), tol=9, backend="array")
    elif case == "one row":
        data = x[:1], y[:1]
    if case != "untrained":
        model.fit(*data, **{} if case == "estimator" else {"steps": 2, "record": case != "unrecorded"})
    if case == "NaN":
        model.network.weights["dense_1/kernel"].value = np.full((2, 2), np.nan)
    html = gn.write_report(model, tmp_path / "report.html", data).read_text("utf-8")
    specs = json.loads(re.search(r'id="state">(.*?)</script>', html)[1])["charts"]
    assert len(specs) >= 3
    for spec in specs[:1] + specs[-4:]:
        assert "NaN," not in report.Chart("", spec).to_svg()


def test_a_recording_and_a_history_suffice_without_a_predictor(classifier, tmp_path):
    monitor = SimpleNamespace(recording=classifier.recording, history=classifier.history)
    html = gn.write_report(monitor, tmp_path / "report.html").read_text("utf-8")
    assert "Gradient by layer" in html
    assert "Importance of each column" not in html
    assert report.graph(monitor).spec == report.graph(classifier).spec
    with pytest.raises(TypeError, match="can predict"):
        report.first_weights(monitor)


def test_writing_a_report_loads_no_heavy_library(classifier, tmp_path):
    classifier.save(tmp_path / "model.safetensors")
    script = "import sys, glassnet as gn; gn.write_report(gn.load('model.safetensors')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"matplotlib", "pandas", "scipy", "sklearn"} & set(loaded.stdout.split())
