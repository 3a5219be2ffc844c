"""What a report and the live server disclose."""

import os
import queue
import stat
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest

import glassnet as gn
from glassnet import nn, recipes, report


@pytest.fixture
def opened_urls(monkeypatch):
    """What would be on the browser's command line."""
    urls = queue.Queue()
    monkeypatch.setattr("webbrowser.open", urls.put)
    return urls


def test_the_token_is_passed_in_a_private_file_that_is_deleted(opened_urls):
    with report.Watch(gn.Model(nn.Dense(2))) as watch:
        opened_url = opened_urls.get(timeout=30)
        assert urlparse(watch.url).path.strip("/") not in opened_url
        redirect_path = Path(url2pathname(urlparse(opened_url).path))
        assert watch.url in redirect_path.read_text()
        assert os.name == "nt" or stat.S_IMODE(redirect_path.stat().st_mode) == 0o600
    assert not redirect_path.exists()


def test_the_redirect_file_leads_to_the_live_page(opened_urls, browser, monkeypatch):
    monkeypatch.setattr("glassnet.report.live_server._LONG_POLL_TIMEOUT", None)  # closing must end the open request
    with report.Watch(gn.Model(nn.Dense(2))) as watch, browser.new_page() as page:
        page.goto(opened_urls.get(timeout=30), wait_until="commit")
        page.wait_for_url(watch.url)
        assert "Waiting" in page.title()


@pytest.mark.parametrize(
    ("name_count", "columns", "target"),
    [(29, ["name", "age"], "bought"), (29, ["name", "age"], "leaked"), (29, ["name"], "bought")],
)
def test_no_page_contains_a_rare_value_of_a_categorical_column(tmp_path, name_count, columns, target):
    rng = np.random.default_rng(0)
    indices = rng.integers(name_count, size=300)
    table = pd.DataFrame({"name": [f"Surname{index} Zq" for index in indices], "age": rng.normal(40, 9, 300)})
    table["bought"], table["leaked"] = rng.choice(["yes", "no"], 300), np.where(indices == 0, 1000.5, 0.5 + indices)
    table[[*columns, target]].to_csv(tmp_path / "people.csv", index=False)
    data = gn.load_data(tmp_path / "people.csv", target=target, categorical=["name"])
    search = gn.tune(data, trials=1, steps=5, out=tmp_path / "search", backend="array")
    run = recipes.open_run(search.path, backend="array")
    comparison_path = gn.write_report([run, run], tmp_path / "comparison.html")
    for path in [run.report_path, search.path / "trials.html", comparison_path]:
        assert "Surname" not in path.read_text("utf-8")
    chart_text = report.first_weights(run).to_svg()
    assert [chart_text.count(f">{column}<") for column in columns] == [1] * len(columns)
