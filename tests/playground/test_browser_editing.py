"""Edits that overlap the server's answers, shared links, and the states between two networks."""

import threading

import pytest

from glassnet.playground.trainer import Trainer

pytestmark = pytest.mark.slow


def test_answer_to_earlier_key_does_not_undo_later_one(open_playground):
    driver = open_playground()
    page, requests = driver.page, []
    page.route("**/actions/configure", lambda route: requests.append(route))
    with page.expect_request("**/actions/configure"):
        page.press("#activation", "Home")
    page.press("#activation", "ArrowDown")
    with page.expect_request("**/actions/configure"):  # the second, which follows the answer to the first
        release_request(page, requests)
    assert page.input_value("#activation") == '"sigmoid"'
    release_request(page, requests)
    driver.wait_for_requests()
    assert driver.session.config.recipe.activation == "sigmoid"


def release_request(page, requests):
    while not requests:
        page.wait_for_timeout(10)
    requests.pop().continue_()


def test_click_that_leaves_width_field_is_not_lost(open_playground):
    driver = open_playground()
    driver.page.fill("#layer-0-width", "5")
    driver.page.hover("#layer-1-more")
    driver.page.mouse.down()
    driver.wait_for_requests()
    driver.page.mouse.up()
    driver.wait_for_requests()
    assert driver.session.config.recipe.hidden == (5, 24, 16)


def test_link_for_file_takes_effect_once_it_is_dropped(open_playground, table_bytes):
    driver = open_playground(query="data=shared.csv&target=region&hidden=[7]")
    assert "Drop its file on the page" in driver.page.inner_text("#error-message")
    driver.drop_file("shared.csv", table_bytes)
    assert (driver.page.input_value("#target"), driver.page.input_value("#layer-0-width")) == ("region", "7")


def test_charts_of_previous_network_are_marked_until_first_frame(open_playground, monkeypatch):
    driver, is_released = open_playground(), threading.Event()
    driver.wait_for_status("paused")
    monkeypatch.setattr(Trainer, "on_start", lambda self, run: is_released.wait())
    try:
        driver.click("#add-dense")
        assert driver.page.inner_text("#status") == "preparing…"
        driver.page.wait_for_function("() => getComputedStyle(document.getElementById('graph-figure')).opacity < 1")
    finally:
        is_released.set()
    driver.page.wait_for_selector("body:not(.preparing) #status:text('paused')")


def test_network_that_cannot_train_shows_message_and_no_previous_charts(open_playground):
    driver = open_playground()
    driver.select("normalization", "batch")
    driver.select("batch_size", 1)
    driver.page.wait_for_selector("#error-message:has-text('cannot be trained with batch_size=1')")
    driver.page.wait_for_selector("#graph-figure", state="hidden")
    driver.select("batch_size", 8)
    driver.page.wait_for_selector("#graph-figure")
    assert driver.page.is_hidden("#error")
