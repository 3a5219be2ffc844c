"""`glassnet report` and `glassnet animate`."""

import json
import os
import shutil
import subprocess
import sys
from html import unescape

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageSequence

import glassnet as gn
from glassnet.cli import app


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout) | {"stderr": result.stderr}


def train_run(data, out, *options):
    return run_command("train", data, "--out", out, "--hidden", 4, "--steps", 3, "--backend", "array", *options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, planar_data):
    directory = tmp_path_factory.mktemp("runs")
    np.savez(directory / "rows.npz", x=planar_data[0], y=planar_data[1])
    train_run(directory / "rows.npz", directory / "slow", "--learning-rate", 0.001)
    train_run(directory / "rows.npz", directory / "fast", "--learning-rate", 0.1, "--no-report")
    return directory


def test_training_writes_a_report_unless_disabled_and_the_command_reproduces_it(runs):
    original_html = (runs / "slow/report.html").read_text("utf-8")
    assert not (runs / "fast/report.html").exists()
    assert "--learning-rate 0.001" in original_html
    assert "Predictions on the test rows" in original_html
    (runs / "slow/report.html").unlink()
    assert run_command("report", runs / "slow")["report"] == str(runs / "slow/report.html")
    assert (runs / "slow/report.html").read_text("utf-8") == original_html


def test_report_is_written_without_run_data(runs, tmp_path):
    shutil.copy(runs / "rows.npz", tmp_path)
    train_run(tmp_path / "rows.npz", tmp_path / "run", "--no-report")
    (tmp_path / "rows.npz").unlink()
    assert "cannot be read again" in run_command("report", tmp_path / "run")["stderr"]
    html = (tmp_path / "run/report.html").read_text("utf-8")
    assert "Gradient by layer" in html
    assert "Confusion matrix" not in html
    assert str(tmp_path) not in html


def test_a_page_shows_the_data_path_relative_to_the_working_directory(runs, tmp_path, monkeypatch):
    for directory, expected_path in {runs: "rows.npz", tmp_path: "PATH/TO/rows.npz"}.items():
        monkeypatch.chdir(directory)
        html = unescape(gn.write_report(runs / "fast", tmp_path / "page.html").read_text("utf-8"))
        assert f"glassnet train {expected_path} ".replace("/", os.sep) in html
        assert runs.name not in html
    assert gn.diagnose(runs / "fast") == gn.diagnose(gn.load(runs / "fast"), style="command")


def test_runs_are_compared(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_command("report", runs / "slow", runs / "fast")["report"] == "comparison.html"
    differing = (
        (tmp_path / "comparison.html").read_text("utf-8").partition('id="differing"')[2].partition("</tbody>")[0]
    )
    assert differing.count('scope="row"') == 1
    assert "learning rate</th><td>0.001</td><td>0.1</td>" in differing
    assert "There is no" in run_command("report", runs / "slow", "missing")["error"]


@pytest.mark.slow
def test_a_gif_changes_gradually_between_snapshots(runs):
    path = run_command("animate", runs / "fast", "--scale", 0.5, "--seconds", 2)["animation"]
    with Image.open(path) as animation:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(animation)]
    assert len(durations) >= 5 * len(gn.recipes.open_run(runs / "fast").model.recording)
    assert sum(durations) == pytest.approx(4000, abs=50)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce RLIMIT_AS")
def test_an_address_space_limit_gives_an_error_and_no_abort(runs):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9,) * 2)"
    arguments = [sys.executable, "-c", f"{limit}; from glassnet.cli import main; main()", "animate", runs / "fast"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "limited to 8.0 GB" in result.stderr


def test_mp4_is_decodable(runs, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    path = run_command("animate", runs / "fast", "--out", tmp_path / "猫.mp4", "--scale", 0.5, "--seconds", 1)[
        "animation"
    ]
    metadata, *frames = ffmpeg.read_frames(path)
    assert (metadata["codec"], metadata["duration"]) == ("h264", pytest.approx(3, abs=0.1))
    assert frames[0] != frames[-1]


def test_without_the_extra_the_error_gives_the_install_command(runs, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert "imageio-ffmpeg>=" in run_command("animate", runs / "fast", "--out", tmp_path / "a.mp4")["error"]
    assert not list(tmp_path.iterdir())


def test_misclassification_is_identified_by_spreadsheet_row(tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 2)).round(4)
    np.savetxt(tmp_path / "table.csv", values, "%g", ",", header="a,b", comments="")
    train_run(tmp_path / "table.csv", tmp_path / "run", "--target", "b", "--no-report")
    labels = gn.report.mistakes(tmp_path / "run").spec["params"][0]["value"]
    assert labels
    for _, row, actual, *_ in map(str.split, labels):
        assert float(actual) == pytest.approx(values[int(row[:-1]) - 2, 1])  # the header is row 1


def test_the_feature_scale_layer_is_explained_and_shown_as_a_scale(runs, tmp_path):
    train_run(runs / "rows.npz", tmp_path / "run", "--set", "gain_pace=10")
    html = (tmp_path / "run/report.html").read_text("utf-8")
    assert "The layer called gain" in html
    assert "Biases and scales" in html
