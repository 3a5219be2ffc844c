"""Writes playground.png beside this file. It needs Playwright, and Chromium on the PATH."""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from glassnet.playground.app import serve_playground

with serve_playground("spiral") as (server, session), sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1440, "height": 1000})
    page.goto(
        f"{server.url}#data=spiral&scaling=none&hidden=[4]&activation=tanh&learning_rate=0.01&batch_size=32&steps=3000"
    )
    page.wait_for_selector("#layer-1-width", state="detached")
    page.wait_for_selector("html[aria-busy=false]")
    page.click("#play")
    page.wait_for_selector("#status.finished", timeout=120_000)
    page.click("#pin")
    page.wait_for_selector("#pins li")
    session.configure({"hidden": [16, 16, 16, 16], "skips": [2]})
    page.wait_for_selector("#verdict.healthy", timeout=120_000)
    page.mouse.move(0, 0)
    page.wait_for_timeout(1000)
    screenshot = Image.open(io.BytesIO(page.screenshot()))
    browser.close()
screenshot.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=20).save(
    Path(__file__).with_name("playground.png"), optimize=True
)
