"""The playground in headless Chromium: its first frame, its frame rate, and its training speed on MNIST.

The browser runs on the same cores as the server, with no GPU, in a window of 1440×900. A frame counts once all of its
charts are drawn. "First frame" is from the click that changes the network to the first frame of the new one, and the
frame rate is over the following seconds, at the default speed. On MNIST, the page trains at its default speed, from the
click on Play to the last step. `Model.fit` trains the same network for the same steps, with the same validation set and
its default arguments, in alternating rounds. A ratio of 1 means that the playground costs nothing.
"""

import shutil
import time
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.harness.markdown import format_duration, print_header, print_row
from benchmarks.harness.options import add_shared_options
from benchmarks.harness.timing import run_alternating_rounds, time_call
from glassnet import recipes
from glassnet.playground.app import serve_playground

TOY_DATASETS = "spiral", "curve"
MNIST_CASES = {"mnist, default": (None, 5000), "mnist, deep-relu": ("deep-relu", 10_000)}
"""The preset and the number of steps."""
FRAME_SECONDS = 3
MEASURE_FRAMES = """async ([buttonId, seconds]) => {
  const oldQuery = location.hash.slice(1), times = [], startTime = performance.now();
  const recordFrame = ({ detail }) => detail.query === oldQuery || times.push(performance.now() - startTime);
  document.addEventListener("frame", recordFrame);
  document.getElementById(buttonId).click();
  await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  document.removeEventListener("frame", recordFrame);
  return times;
}"""


def add_arguments(parser):
    add_shared_options(parser, "mnist", "only", rounds=3)


@contextmanager
def open_playground(browser, source):
    with (
        serve_playground(source) as (server, session),
        browser.new_page(viewport={"width": 1440, "height": 900}) as page,
    ):
        page.goto(server.url)
        page.wait_for_selector("html[aria-busy=false]")
        yield page, session


def measure_frames(page, button_id):
    """Returns the seconds to the first frame, and the frames per second after it."""
    times = np.array(page.evaluate(MEASURE_FRAMES, [button_id, FRAME_SECONDS])) / 1000
    return times[0], (len(times) - 1) / (times[-1] - times[0])


def print_toy_row(browser, source, round_count):
    with open_playground(browser, source) as (page, _):
        page.click("#play")
        results = np.array([measure_frames(page, f"layer-{index % 3}-more") for index in range(round_count)])
    first_seconds, frame_rates = results.T
    durations = map(format_duration, (np.median(first_seconds), first_seconds.max()))
    print_row(source, *durations, f"{np.median(frame_rates):.1f}", f"{frame_rates.min():.1f}")


def print_mnist_row(browser, name, options):
    preset, step_count = MNIST_CASES[name]
    with open_playground(browser, options.mnist) as (page, session):
        if preset:
            session.select_preset(preset)
        session.configure({"steps": step_count})
        recipe, data = session.trainer.recipe, session.trainer.data

        def time_playground():
            session.reset()
            page.wait_for_selector("#status.paused")
            session.trainer.call(lambda: None)
            time.sleep(0.7)  # the page paints the new network
            start_time = time.perf_counter()
            page.evaluate("document.getElementById('play').click()")
            while not session.trainer.has_ended:
                time.sleep(0.01)
            seconds = time.perf_counter() - start_time
            page.wait_for_selector("#status.finished")
            return seconds

        def time_fit():
            model, validation_data = recipes.make_model(recipe, data), (data.validation.x, data.validation.y)
            arguments = {"steps": step_count, "batch_size": recipe.batch_size, "validation_data": validation_data}
            return time_call(model.fit, data.train.x, data.train.y, **arguments)

        session.reset()
        recipes.fit(recipes.make_model(recipe, data), recipe.overridden(steps=1000), data)  # fills the compile cache
        seconds = run_alternating_rounds([time_playground, time_fit], options.rounds, pause=0.3)
    ratio = np.median(seconds[:, 1] / seconds[:, 0])
    print_row(name, *map(format_duration, np.median(seconds, axis=0)), f"**{ratio:.2f}**")


def run(options):
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        print_header("data", "first frame", "slowest", "frames per second", "lowest")
        for source in filter(options.only.search, TOY_DATASETS):
            print_toy_row(browser, source, options.rounds)
        print()
        print_header("network", "playground", "`Model.fit`", "speed ratio")
        for name in filter(options.only.search, MNIST_CASES):
            print_mnist_row(browser, name, options)
