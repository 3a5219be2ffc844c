import io
import json
import re
import time
import zipfile
from contextlib import ExitStack, closing

import numpy as np
import pytest
from PIL import Image

from glassnet.playground.app import serve_playground
from glassnet.playground.session import Session

# A column name and class names that would be markup or code, unless they are escaped.
MARKUP_COLUMN = "<img src=x onerror=alert(1)>'\\"
MARKUP_CLASSES = "</script><b>yes", "{{7*7}}"
RECORD_FRAMES = "document.addEventListener('frame', ({ detail }) => (window.paintedFrames ??= []).push(detail))"


class SessionDriver:
    """Reads the published state as a page does."""

    def __init__(self, session):
        self.session, self.state, self._version = session, {}, 0

    def wait_until(self, predicate):
        while self._version != self.session.store.version or not predicate(self.state):
            update = json.loads(self.session.store.wait_for_changes(self._version, timeout=120))
            assert update["values"], f"Timed out with the progress {self.state.get('progress')}."
            self._version, self.state = update["version"], self.state | update["values"]
        return self.state

    def wait_for_step(self, step):
        return self.wait_until(lambda state: state["progress"]["isExact"] and state["progress"]["step"] == step)

    def advance_steps(self, count):
        last_step = self.session.trainer.step + count
        for _ in range(count):
            self.session.advance_step()
        return self.wait_for_step(last_step)

    def train_to_end(self):
        self.session.set_speed(None)
        if not self.session.trainer.has_ended:
            self.session.trainer.set_playing(True)
        while not self.session.trainer.has_ended:  # fetching the state would make the trainer build frames
            time.sleep(0.01)
        ended = "finished", "diverged"
        return self.wait_until(lambda state: state["progress"]["isExact"] and state["progress"]["status"] in ended)


class PageDriver:
    def __init__(self, page, session):
        self.page, self.session = page, session
        page.evaluate(RECORD_FRAMES)

    def wait_for_requests(self):
        self.page.wait_for_selector("body[data-pending-requests='0']")

    def click(self, selector):
        self.page.click(selector)
        self.wait_for_requests()

    def select(self, setting, value):
        self.page.select_option(f"#{setting}", json.dumps(value))
        self.wait_for_requests()

    def press(self, selector, *keys):
        for key in keys:
            self.page.press(selector, key)
            self.wait_for_requests()

    def wait_for_status(self, status):
        """Returns the progress, once the page shows the exact scores of a step at which training has stopped."""
        self.wait_for_requests()
        self.page.evaluate("async () => { window.state = (await import('./static/server.js')).state }")
        condition = "status => state.progress.status === status && state.progress.isExact && state.progress"
        return self.page.wait_for_function(condition, arg=status).json_value()

    def wait_for_step(self, step):
        self.page.wait_for_function(f"() => window.paintedFrames?.at(-1).step === {step}")

    def train_to_end(self, status="finished"):
        self.press("#speed", "End")
        if not self.session.trainer.has_ended:
            self.session.trainer.set_playing(True)
        return self.wait_for_status(status)

    def drop_file(self, name, content, media_type=""):
        script = """([name, bytes, type]) => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
          document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
        }"""
        self.page.evaluate(script, [name, list(content), media_type])
        self.wait_for_requests()

    def read_canvas(self, chart_name):
        return self.page.locator(f"#{chart_name}-figure .plot > canvas").evaluate("canvas => canvas.toDataURL()")

    @property
    def validation_score(self):
        return self.page.locator("#scores dd").first.inner_text()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def open_session():
    with ExitStack() as stack:

        def open_source(source="xor", **settings):
            driver = SessionDriver(stack.enter_context(closing(Session(source))))
            if settings:
                driver.session.configure(settings)
            return driver

        yield open_source


@pytest.fixture
def open_playground(open_page):
    """The test fails on anything in the console, and on any request that leaves the playground."""
    with ExitStack() as stack:

        def open_source(source="xor", query="", **options):
            server, session = stack.enter_context(serve_playground(source))
            page = open_page(f"{server.url}#{query}", **{"viewport": {"width": 1440, "height": 1000}} | options)
            stack.callback(page.close)  # before the server stops, which the page would report
            driver = PageDriver(page, session)
            driver.wait_for_requests()
            return driver

        yield open_source


@pytest.fixture
def run_program(capsys):
    """Returns the variables of a copied program, and the validation metrics that it printed."""

    def run_source(program):
        exec(program, namespace := {})
        return namespace, eval(re.search("^Validation: (.*)", capsys.readouterr().out, re.MULTILINE)[1])

    return run_source


@pytest.fixture(scope="session")
def table_bytes():
    """The last column is decided by the first."""
    rng = np.random.default_rng(0)
    lines = [f"{MARKUP_COLUMN},region,joined,price,outcome"]
    for value in rng.normal(size=150):
        cells = f"{value:.3f}", rng.choice(["north", "south"]), f"2024-03-{rng.integers(1, 29):02}"
        lines.append(",".join([*cells, f"{10 + 3 * value:.2f}" if value < 2 else "5", MARKUP_CLASSES[int(value > 0)]]))
    return "\n".join(lines).encode()


@pytest.fixture(scope="session")
def encode_stripes():
    """A PNG of noisy stripes."""
    rng = np.random.default_rng(0)

    def encode_image(direction):
        pixels = np.indices((12, 12))[int(direction == "vertical")] % 2 * 150 + rng.integers(0, 100, (12, 12))
        Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "png")
        return buffer.getvalue()

    return encode_image


@pytest.fixture(scope="session")
def encode_zip():
    def encode_members(members, compression=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    return encode_members


@pytest.fixture(scope="session")
def stripes_zip(encode_stripes, encode_zip):
    directions = "horizontal", "vertical"
    return encode_zip({f"set/{name}/{index}.png": encode_stripes(name) for name in directions for index in range(20)})
