"""The page in headless Chromium. Every test also fails on a console message, or on a request to another server."""

import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from glassnet import recipes

pytestmark = pytest.mark.slow

MNIST_PARENT = Path(__file__).parents[3] / "shared" / "data"
SHORT_QUERY = "data=xor&hidden=[8]&learning_rate=0.03&batch_size=32&steps=200"


def test_controls_train_pause_step_and_reset(open_playground):
    driver = open_playground()
    page, chart_names = driver.page, ("graph", "boundary", "loss")
    initial_images = [driver.read_canvas(name) for name in chart_names]
    driver.click("#advance")
    driver.wait_for_step(1)
    driver.press("#speed", "Home", "ArrowRight", "ArrowRight")
    assert page.inner_text("#speed-value") == "10 steps/s"
    driver.click("#play")
    page.wait_for_function("() => paintedFrames.filter(({ status }) => status === 'training').length >= 3")
    driver.click("#play")
    step = driver.wait_for_status("paused")["step"]
    assert all(driver.read_canvas(name) != image for name, image in zip(chart_names, initial_images, strict=True))

    driver.press("#learning_rate", "ArrowRight")
    driver.press("#dropout", "ArrowRight")
    assert driver.wait_for_status("paused")["step"] == step
    driver.click("#advance")
    driver.wait_for_step(step + 1)
    model = driver.session.trainer.model
    assert (model.optimizer.learning_rate, model.settings["dropout_1/rate"]) == pytest.approx((0.03, 0.05))

    driver.click("#reset")
    driver.wait_for_step(0)
    assert page.inner_text("#learning_rate-value") == "0.03"


def test_editor_builds_network_and_url_restores_it(open_playground):
    driver = open_playground("digits")
    for selector in ("#layer-1-remove", "#add-convolution", "#layer-0-fewer", "#add-dense", "#layer-3-skip"):
        driver.click(selector)
    driver.page.select_option("#layer-0-size", "3")
    driver.page.fill("#layer-2-width", "10")
    driver.press("#layer-2-width", "Enter")
    settings = {"activation": "elu", "init": "lecun", "normalization": "layer", "l2": 0.001, "optimizer": "sgd"}
    for name, value in (settings | {"batch_size": 16}).items():
        driver.select(name, value)

    trainer = driver.session.trainer
    shapes = {name: weight.shape for name, weight in trainer.model.weights.items() if name.endswith("kernel")}
    assert list(shapes.values()) == [(3, 3, 1, 6), (3, 3, 6, 8), (32, 10), (10, 64), (10, 64), (64, 10)]
    assert {name: getattr(trainer.recipe, name) for name in settings} == settings
    assert (trainer.recipe.batch_size, trainer.recipe.peak_learning_rate) == (16, 0.1)
    other_driver = open_playground(query=driver.page.url.partition("#")[2])
    other_driver.page.wait_for_selector("#maps-figure canvas")
    assert other_driver.session.trainer.recipe == trainer.recipe


def test_preset_shows_finding_whose_fix_trains_again(open_playground):
    driver = open_playground()
    page = driver.page
    page.select_option("#preset", "depth")
    driver.wait_for_requests()
    assert "each sigmoid shrinks the gradient" in page.inner_text("#hint")
    assert driver.train_to_end()["scores"]["Validation accuracy"] == "50.00%"
    assert "Vanishing gradients" in page.inner_text("#findings")
    assert "Vanishing gradients" in page.text_content("[aria-live] > #finding-titles")
    assert page.evaluate("state['chart/graph/data:boxes'].some(({ badge }) => badge.includes('1'))")

    driver.click("#fix-0-0")
    driver.wait_for_status("finished")
    assert float(driver.validation_score.rstrip("%")) > 95
    assert page.inner_text("#verdict").startswith("Healthy")
    assert "50.00% at step 1,500" in page.inner_text("#pins")
    assert page.evaluate("state['chart/loss/signal:names']") == ["this run", "run 1"]


def test_recipe_trains_on_own_images_and_lists_its_other_settings(open_playground, stripes_zip):
    driver = open_playground()
    driver.drop_file("stripes.zip", stripes_zip)
    driver.page.select_option("#preset", "wide")
    driver.wait_for_status("finished")
    assert (driver.session.config.data, driver.session.trainer.recipe.hidden) == ("stripes.zip", (1000,))
    assert driver.page.inner_text("#extra-summary") == "l2 mean 0.01"
    driver.click("#clear-extra-settings")
    assert not driver.session.trainer.recipe.l2_mean


def test_finding_appears_before_training_ends(open_playground):
    driver = open_playground(query="data=circles&hidden=[8,8]&init=zeros&steps=10000000")
    driver.click("#play")
    driver.page.wait_for_selector("#fix-0-0")
    assert driver.page.inner_text("#status") == "training"


def test_reload_keeps_run_and_pins(open_playground):
    driver = open_playground(query=SHORT_QUERY)
    page, progress = driver.page, driver.train_to_end()
    driver.click("#pin")
    driver.click("#layer-0-more")
    driver.click("#advance")
    driver.wait_for_step(1)
    trainer, url = driver.session.trainer, page.url

    page.reload()
    page.wait_for_selector("html[aria-busy=false]")
    assert (driver.session.trainer, page.url, page.inner_text("#step-count")) == (trainer, url, "1")
    assert f"{progress['scores']['Validation accuracy']} at step 200\nhidden 8" in page.inner_text("#pins")
    driver.click("#restore-0")
    assert page.input_value("#layer-0-width") == "8"
    driver.click("#unpin-0")
    assert not page.inner_text("#pins")


def test_copied_python_onnx_and_saved_run_match_page(open_playground, run_program):
    onnxruntime = pytest.importorskip("onnxruntime")
    driver = open_playground("spiral", permissions=["clipboard-read", "clipboard-write"])
    page = driver.page
    driver.press("#speed", "Home", "ArrowRight", "ArrowRight")  # 10 steps/s, so that a slow machine is still in mid-run
    driver.click("#play")
    page.wait_for_function("() => window.paintedFrames?.at(-1).step > 5")
    driver.press("#learning_rate", "ArrowRight")
    driver.press("#dropout", "ArrowRight")
    page.wait_for_function("step => paintedFrames.at(-1).step > step + 5", arg=driver.session.trainer.replay_step)
    driver.click("#show-python")
    driver.wait_for_status("paused")
    page.click("#copy-python")
    page.wait_for_selector("#copy-python:text('Copied')")
    namespace, metrics = run_program(page.evaluate("navigator.clipboard.readText()"))
    assert len(namespace["recipe"].changes) == 2
    assert driver.validation_score == f"{metrics['accuracy']:.2%}"
    page.keyboard.press("Escape")

    with page.expect_download() as download:
        page.click("#download-onnx")
    session, x = onnxruntime.InferenceSession(download.value.path()), namespace["data"].test.x
    (probabilities,) = session.run(["probabilities"], {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(probabilities, namespace["model"].predict_proba(x), atol=1e-5)
    driver.click("#save-run")
    run = recipes.open_run(page.inner_text("#export-status").removeprefix("Saved with its report in "))
    assert run.results["val_accuracy"] == pytest.approx(metrics["accuracy"])
    assert run.report_path.exists()


def test_dropped_table_trains_predicts_and_keeps_its_text_as_text(open_playground, table_bytes, run_program):
    driver, file_name = open_playground(), "<b>it's.csv"
    page, first_column = driver.page, table_bytes.decode().partition(",")[0]
    driver.drop_file(file_name, table_bytes)
    assert (page.inner_text("#files"), page.input_value("#target")) == (file_name, "outcome")
    rows = [row.locator("td").all_text_contents()[1:3] for row in page.locator("#column-rows tr").all()]
    assert rows == [[first_column, "number"], ["region", "category"], ["joined", "date"], ["price", "number"]]
    driver.click("#column-3")
    driver.train_to_end()
    for value, expected_class in [("2", "{{7*7}}"), ("-2", "</script><b>yes")]:
        page.get_by_label(first_column, exact=True).fill(value)
        driver.click("#row button")
        assert page.inner_text("#prediction") == expected_class
    page.wait_for_selector("#explanation .plot > div", state="attached")
    assert not page.locator("main img").count()

    driver.click("#show-python")
    Path(file_name).write_bytes(table_bytes)
    namespace, metrics = run_program(page.text_content("#program"))
    assert (namespace["data"].origin.drop, f"{metrics['accuracy']:.2%}") == (("price",), driver.validation_score)
    page.keyboard.press("Escape")
    driver.click("#save-run")
    (run_path,) = Path("runs").iterdir()
    assert Path(recipes.open_run(run_path).data.source) == (run_path / "data" / file_name).resolve()

    page.select_option("#target", "price")
    driver.wait_for_requests()
    assert "Validation R²" in driver.train_to_end()["scores"]
    driver.click("#next-example")
    page.wait_for_selector("#prediction-label:has-text('The true value is')")


def test_zip_of_images_trains_and_classifies_dropped_image(open_playground, stripes_zip, encode_stripes, run_program):
    driver = open_playground()
    page = driver.page
    Path("stripes.zip").write_bytes(stripes_zip)
    with page.expect_file_chooser() as chooser:
        page.press("#choose-data", "Enter")
    chooser.value.set_files("stripes.zip")
    page.wait_for_selector("#data-summary:has-text('12×12 images, 2 classes')")
    page.click("#more-settings summary")
    driver.select("steps", 100)
    driver.train_to_end()
    for chart_name in ("weights", "maps", "predictions"):
        page.wait_for_selector(f"#{chart_name}-figure .plot > div", state="attached")
    for direction in ("horizontal", "vertical"):
        driver.drop_file("new.png", encode_stripes(direction), "image/png")
        assert page.inner_text("#prediction") == direction
    driver.click("#show-python")
    assert f"{run_program(page.text_content('#program'))[1]['accuracy']:.2%}" == driver.validation_score
    page.keyboard.press("Escape")
    driver.click("#save-run")
    shutil.rmtree(driver.session.data.entry.path)
    assert recipes.open_run("runs/stripes-1").data.classes == ("horizontal", "vertical")


@pytest.mark.parametrize("source", ["digits", "mnist"])
def test_drawn_digit_is_recognized_and_explained(source, open_playground, monkeypatch):
    if source == "mnist" and not (MNIST_PARENT / "mnist").exists():
        pytest.skip("MNIST is not in ../shared/data")
    monkeypatch.setenv("GLASSNET_DATA", str(MNIST_PARENT))
    driver = open_playground(query=f"data={source}&hidden=[64]&learning_rate=0.005&batch_size=64&steps=600")
    page = driver.page
    driver.train_to_end()
    page.locator("#sketch").scroll_into_view_if_needed()
    box = page.locator("#sketch").bounding_box()
    points = [(box["x"] + 120 + 55 * np.sin(angle), box["y"] + 120 + 85 * np.cos(angle)) for angle in range(8)]
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up()
    page.wait_for_selector("#explanation .plot > div", state="attached")
    assert page.inner_text("#prediction") == "0"
    assert "saliency" in page.inner_text("#explanation")


def test_click_on_boundary_predicts_that_point(open_playground):
    driver = open_playground(query=SHORT_QUERY)
    driver.train_to_end()
    plot = driver.page.locator("#boundary-figure .plot")
    for x_fraction, expected_class in [(0.8, "0"), (0.3, "1")]:
        plot.click(position={"x": x_fraction * plot.bounding_box()["width"], "y": 100})
        driver.wait_for_requests()
        assert driver.page.inner_text("#prediction") == expected_class


def test_errors_show_message_and_app_goes_on(open_playground, encode_zip, monkeypatch, tmp_path):
    driver = open_playground(query=SHORT_QUERY)
    page, trainer = driver.page, driver.session.trainer
    driver.drop_file("empty.csv", b"a,b\n")
    assert page.inner_text("#error-message").startswith("empty.csv has no rows")
    driver.drop_file("bad.zip", encode_zip({"../outside.png": b""}))
    assert "outside the archive's directory" in page.inner_text("#error-message")
    page.fill("#layer-0-width", str(10**11))
    driver.press("#layer-0-width", "Enter")
    assert "of memory, but only" in page.inner_text("#error-message")
    assert page.input_value("#layer-0-width") == "8"
    with socket.socket() as unreachable_mirror:  # bound but not listening, so it refuses connections
        unreachable_mirror.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GLASSNET_MNIST_MIRRORS", f"http://127.0.0.1:{unreachable_mirror.getsockname()[1]}")
        monkeypatch.setenv("GLASSNET_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        driver.click("[data-dataset=mnist]")
    assert "To work offline" in page.inner_text("#error-message")
    assert driver.session.trainer is trainer

    driver.click("[data-dataset=curve]")
    assert page.is_hidden("#error")
    driver.select("optimizer", "sgd")
    driver.press("#learning_rate", "End")
    driver.train_to_end("diverged")
    assert "Training diverged at step" in page.inner_text("#verdict")
    driver.click("#fix-0-0")
    driver.wait_for_status("finished")


def test_keyboard_reaches_labeled_controls_and_shortcuts_work(open_playground):
    driver = open_playground(query=SHORT_QUERY, color_scheme="dark")
    page = driver.page
    page.keyboard.press("s")
    driver.wait_for_step(1)
    page.keyboard.press("r")
    driver.wait_for_step(0)
    page.keyboard.press("Space")
    driver.wait_for_status("finished")
    page.keyboard.press("p")
    page.wait_for_selector("#pins li")
    dark_image = driver.read_canvas("graph")
    page.keyboard.press("t")
    page.wait_for_function(
        "image => document.querySelector('#graph-figure canvas').toDataURL() !== image", arg=dark_image
    )
    page.keyboard.press("?")
    assert page.is_visible("#help-dialog")
    page.keyboard.press("Escape")

    describe_focus = """() => {
      const element = document.activeElement;
      const label = element.ariaLabel || element.labels?.[0]?.textContent || element.textContent;
      return [element.id, Boolean(label.trim()) && getComputedStyle(element).outlineStyle !== "none"];
    }"""
    page.focus("#reset")
    is_usable_by_id = {}
    while "next-example" not in is_usable_by_id:
        page.keyboard.press("Tab")
        element_id, is_usable = page.evaluate(describe_focus)
        assert is_usable, element_id
        is_usable_by_id[element_id] = is_usable
    assert {"play", "preset", "choose-data", "layer-0-skip", "add-dense", "pin", "save-run"} <= is_usable_by_id.keys()
    driver.press("#layer-0-more", "Enter")
    assert page.evaluate("document.activeElement.id") == "layer-0-more"


@pytest.mark.parametrize("source", ["curve", "digits"])
def test_narrow_page_does_not_scroll_sideways(source, open_playground):
    driver = open_playground(source, viewport={"width": 380, "height": 700})
    driver.click("#next-example")
    driver.page.wait_for_selector("#explanation .plot > div", state="attached")
    assert driver.page.evaluate("document.documentElement.scrollWidth") == 380
