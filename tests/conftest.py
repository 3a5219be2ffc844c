"""Fixtures for all tests."""

import os
import shutil
import signal
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

import glassnet as gn
from glassnet.runs.baselines import start_baselines
from glassnet.utils.optional_dependencies import is_llvmlite_supported

# These keep the browser itself off the network.
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def pytest_configure(config):
    # Cache compiled code across test runs, outside the user's cache directory.
    os.environ.setdefault("GLASSNET_CACHE", str(config.rootpath / ".pytest_cache" / "glassnet"))
    # pytest-xdist workers inherit this. Their OpenMP thread pools would otherwise oversubscribe the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # A shell's background job inherits an ignored SIGINT, which glassnet respects. Tests of Ctrl-C need the default
    # handler, and with it their subprocesses get the default disposition too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["array", "native"])
def backend(request):
    if request.param == "native" and not is_llvmlite_supported():
        pytest.skip("llvmlite has no wheel for this platform")
    return request.param


@pytest.fixture(scope="session", autouse=True)
def disable_baselines():
    """A worker process for each run of a table would double the time of many tests. `enable_baselines` undoes this."""
    import_module("glassnet.runs.cross_validation")  # it must bind the real function, whichever test imports it first
    with patch(
        "glassnet.runs.baselines.start_baselines", lambda recipe, data, _: start_baselines(recipe, data, "none")
    ):
        yield


@pytest.fixture
def enable_baselines(monkeypatch):
    monkeypatch.setattr("glassnet.runs.baselines.start_baselines", start_baselines)


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("MNIST and the real tables are not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def digits():
    return gn.load_data("digits")


@pytest.fixture(scope="session")
def browser():
    executable_path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome", "chrome"])), None
    )
    if executable_path is None:
        pytest.skip("There is no Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=BROWSER_FLAGS)


@pytest.fixture
def open_page(browser):
    """Opens a page. The test fails on anything in the console, any dialog, and any request that leaves the page."""
    errors, pages = [], []

    def open_url(url, **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(120_000)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda request: (
                request.url.startswith((url.partition("#")[0], "data:", "blob:")) or errors.append(request.url)
            ),
        )
        page.goto(url)
        page.wait_for_selector("html[aria-busy=false]")
        return page

    yield open_url
    for page in pages:
        page.close()
    assert errors == []
