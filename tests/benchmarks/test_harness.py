"""The benchmark harness, with no assertion on a measured time."""

import os
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import internals
from benchmarks.__main__ import find_suites, main
from benchmarks.harness.markdown import RatioTable, format_duration
from benchmarks.harness.options import find_source_directory
from benchmarks.harness.processes import REPOSITORY_ROOT, Interpreter, Worker
from benchmarks.harness.timing import run_alternating_rounds
from benchmarks.peers.glassnet import build_model
from benchmarks.suites import steps
from benchmarks.workloads.networks import NETWORKS, build_mlp, count_step_flops, dense

pytestmark = pytest.mark.slow

requires_wait4 = pytest.mark.skipif(not hasattr(os, "wait4"), reason="peak memory is read with wait4")


@pytest.mark.parametrize("suite", find_suites())
def test_suite_imports_and_prints_help(suite, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([suite, "--help"])
    assert find_suites()[suite] in capsys.readouterr().out


def test_docs_cite_only_existing_suites():
    pages = [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")]
    cited = {name for page in pages for name in re.findall(r"-m benchmarks ([a-z][a-z-]*)", page.read_text("utf-8"))}
    assert {"steps"} <= cited <= find_suites().keys()


def test_timers_alternate_within_each_round():
    counter = iter(range(6))
    results = run_alternating_rounds([lambda: next(counter), lambda: -next(counter)], 3, pause=0)
    assert results.tolist() == [[0, -1], [2, -3], [4, -5]]


def test_ratio_is_the_median_of_per_round_ratios_against_the_fastest_peer(capsys):
    with RatioTable("case") as table:
        table.add_row("first", ["slow", "fast"], np.array([[1, 9, 2], [2, 18, 16], [4, 36, 8]]))
        table.add_row("second", ["slow"], np.array([[1e-3, 8e-3]]))
    output = capsys.readouterr().out
    assert "| first | 2 s | fast | 8 s | **2.00×** |" in output
    assert "Geometric mean 4.00×, minimum 2.00×." in output


@pytest.mark.parametrize(("seconds", "expected"), [(0.9996, "1 s"), (0.9994, "999 ms"), (8.731e-6, "8.73 µs")])
def test_format_duration(seconds, expected):
    assert format_duration(seconds) == expected


def test_flop_count_of_lenet():
    multiply_adds = [28 * 28 * 6 * 25, 10 * 10 * 16 * 25 * 6, 400 * 120, 120 * 84, 84 * 10]
    assert count_step_flops(NETWORKS["lenet"]) == 64 * 2 * (3 * sum(multiply_adds) - multiply_adds[0])


@requires_wait4
def test_baseline_imports_glassnet_from_its_own_checkout(tmp_path):
    package = tmp_path / "src" / "glassnet"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    interpreter = Interpreter.for_library("baseline", Namespace(baseline=find_source_directory(tmp_path)))
    result = interpreter.run_process("-c", "import glassnet; print(glassnet.__path__[0])")
    assert Path(result.stdout.strip()).samefile(package)


def test_baseline_without_glassnet_is_rejected(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["steps", "--baseline", str(tmp_path)])
    assert "neither src/glassnet nor glassnet" in capsys.readouterr().err


@requires_wait4
def test_failed_process_reports_its_error():
    with pytest.raises(SystemExit, match="ZeroDivisionError: division by zero"):
        Interpreter().run_process("-c", "1 / 0")


def test_failed_worker_reports_its_exit_status(capfd):
    with Worker(Interpreter()) as worker, pytest.raises(SystemExit, match="status 1"):
        worker.start_generator(steps.generate_step_times, "glassnet", "no-such-network", 1, None, None)
    assert "no-such-network" in capfd.readouterr().err


def test_steps_compares_with_a_baseline(capsys):
    main(["steps", "width-7", "--baseline", str(REPOSITORY_ROOT), "--rounds", "1", "--seconds", "0.001"])
    assert re.search(r"\| `width-7` \| .+ \| baseline \|", capsys.readouterr().out)


def test_private_imports_resolve():
    pytest.importorskip("llvmlite")
    assert internals.get_max_snapshot_count() > 1
    assert hasattr(internals.get_recorder_class(), "on_progress")
    model = build_model(NETWORKS["width-7"], backend="native", threads=1)
    with internals.limit_cache_size(2**30):
        result = internals.estimate_parallel_speedup(model, np.ones((8, 7)), np.arange(8) % 2, batch_size=8)
    thread_count, _, speedup = result
    assert (thread_count, speedup) == (1, pytest.approx(1))


@pytest.mark.slow
def test_matmuls_lists_each_matmul_of_a_step(capsys, monkeypatch):
    pytest.importorskip("llvmlite")
    from benchmarks.suites import matmuls

    monkeypatch.setattr(matmuls, "LARGE", {"small": build_mlp(dense(300, 200, 2, activation=("tanh",)), 64, 150)})
    monkeypatch.setattr(matmuls, "MIN_MULTIPLICATIONS", 10**6)
    main(["matmuls", "--rounds", "1", "--threads", "1"])
    assert sorted(re.findall(r"`small` \| ([a-z ]+) \| (\d[\d ×]+) \|", capsys.readouterr().out)) == [
        ("forward", "64 × 150 × 300"),
        ("forward", "64 × 300 × 200"),
        ("input gradient", "64 × 200 × 300"),
        ("weight gradient", "150 × 64 × 300"),
        ("weight gradient", "300 × 64 × 200"),
    ]
