"""The CPU backend's runtime: the disk cache, the thread pool, and the supported platforms."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glassnet as gn
from glassnet import nn, optim
from glassnet.compiler.passes.specialize_shapes import ArgumentSpec

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture
def compiled_plans(cpu, monkeypatch, tmp_path):
    """Records each plan that is compiled, with an empty disk cache and no in-memory cache."""
    module, plans = cpu.runtime.jit, []
    compile_plan = module.compile_plan
    monkeypatch.setenv("GLASSNET_CACHE", str(tmp_path))
    monkeypatch.setattr(module, "_loaded_modules", type(module._loaded_modules)())
    monkeypatch.setattr(module, "MAX_LOADED_MODULES", 0)
    monkeypatch.setattr(module, "compile_plan", lambda plan: plans.append(plan) or compile_plan(plan))
    return plans


def run_scaling(factor):
    x = gn.placeholder((None,))
    return gn.function([x], x * factor)([1, 2]).tolist()


def fit_weights(sample_count=300, learning_rate=0.01, threads=2):
    x = np.random.default_rng(0).normal(size=(sample_count, 20))
    model = gn.Model(nn.Dense(3), optimizer=optim.Adam(learning_rate), seed=0, backend="native", threads=threads)
    model.fit(x, x[:, :3].argmax(1), epochs=2, batch_size=32)
    return b"".join(weight.tobytes() for weight in model.weights.values())


def test_learning_rate_and_sample_count_do_not_cause_a_recompile(compiled_plans):
    assert len({fit_weights(), fit_weights(learning_rate=0.02), fit_weights(sample_count=217)}) == 3
    assert len(compiled_plans) == 1


def test_cache_distinguishes_graphs_and_detects_corruption(compiled_plans, tmp_path):
    assert (run_scaling(2), run_scaling(3), run_scaling(2), len(compiled_plans)) == ([2, 4], [3, 6], [2, 4], 2)
    first, second = tmp_path.glob("compiled/*")
    first_entry = first.read_bytes()
    first.write_bytes(first_entry[:-9])
    second.write_bytes(first_entry)
    assert (run_scaling(2), run_scaling(3), len(compiled_plans)) == ([2, 4], [3, 6], 4)


def test_unwritable_cache_causes_only_recompiles(compiled_plans, tmp_path):
    (tmp_path / "compiled").write_text("a regular file with the cache directory's name")
    assert (run_scaling(2), run_scaling(2), len(compiled_plans)) == ([2, 4], [2, 4], 2)


def test_cache_respects_its_size_limit(compiled_plans, cpu, monkeypatch, tmp_path):
    run_scaling(2)
    size = sum(path.stat().st_size for path in tmp_path.glob("compiled/*"))
    monkeypatch.setattr(cpu.runtime.cache, "MAX_CACHE_BYTES", 2.5 * size)
    for factor in range(3, 7):
        run_scaling(factor)
    assert len(list(tmp_path.glob("compiled/*"))) == 2


@pytest.mark.usefixtures("force_threading")
def test_concurrent_fits_are_bitwise_equal():
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: fit_weights(), range(6))) == {fit_weights(threads=1)}


@pytest.mark.usefixtures("force_threading")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_trains_after_the_parent_used_workers():
    expected = fit_weights()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_weights).get(timeout=60) == expected


@pytest.mark.usefixtures("force_threading")
@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs a clock for each thread")
def test_idle_workers_use_no_cpu_time():
    fit_weights()
    time.sleep(0.05)
    workers = [thread for thread in threading.enumerate() if thread.name == "glassnet"]
    clocks = [time.pthread_getcpuclockid(worker.ident) for worker in workers]
    before = list(map(time.clock_gettime, clocks))
    time.sleep(0.1)
    assert clocks
    assert list(map(time.clock_gettime, clocks)) == before


def test_subnormals_are_flushed_on_every_thread_and_the_callers_mode_is_restored(force_threading):
    x = gn.placeholder((None, 64))
    assert not gn.function([x], x * 1e-20, threads=3)(np.full((300, 64), 1e-20)).any()
    assert np.float32(1e-20) * np.float32(1e-20) > 0


@pytest.mark.parametrize(
    "limit", ["os.environ['OMP_NUM_THREADS'] = '1'", "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"]
)
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_core_count_respects_limits(limit):
    script = f"import os; {limit}; from glassnet.utils import cores; print(cores.count_usable_cores())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_network_that_exceeds_memory_raises_memory_error():
    x = gn.placeholder((None, 1))
    outer = x * np.ones(2**20)
    with pytest.raises(MemoryError):
        gn.function([x], gn.sum(gn.tanh(outer @ outer.T)))(np.ones((2**21, 1)))


# On Windows, llvmlite asks for ELF objects, which is all that MCJIT can load there.
PLATFORMS = [
    ("avx512", "x86_64-unknown-linux-gnu", "x86-64-v4"),
    ("baseline", "x86_64-apple-macosx11.0", "x86-64"),
    ("avx2", "x86_64-pc-windows-msvc-elf", "x86-64-v3"),
    ("neon", "aarch64-unknown-linux-gnu", "generic"),
    ("neon", "arm64-apple-macosx11.0", "generic"),
    ("neon", "aarch64-pc-windows-msvc-elf", "generic"),
]


@pytest.mark.parametrize("platform", PLATFORMS, ids=lambda platform: platform[1])
@pytest.mark.slow
def test_object_files_have_no_undefined_symbols(platform, cpu):
    import lief

    x = gn.placeholder((None, 6, 6, 3))
    h = nn.Sequential(nn.Conv2D(4, 3, activation="gelu"), nn.MaxPool2D(2), nn.Flatten(), nn.Dense(40, "softplus"))(x)
    loss = gn.sum(gn.sin(h) ** gn.floor(h) + gn.tanh(h))
    function = gn.function([x], loss, optim.Adam().minimize(loss), backend="array").graph_function
    argument = ArgumentSpec((8, 6, 6, 3), is_batched=True)
    plan = cpu.execution_plan.build_execution_plan(function, [argument], cpu.target.CpuTarget(*platform))
    binaries = list(map(lief.parse, cpu.runtime.jit.compile_plan(plan)))
    defined, undefined = set(), set()
    for binary in binaries:
        for symbol in binary.symbols:
            is_elf = isinstance(binary, lief.ELF.Binary)
            is_undefined = symbol.shndx == 0 if is_elf else symbol.type == lief.MachO.Symbol.TYPE.UNDEFINED
            (undefined if is_undefined else defined).add(symbol.name)
    assert defined & {"run", "_run"}
    assert undefined - defined <= {""}


def build_small_plan(cpu):
    x = gn.placeholder((None, 8))
    function = gn.function([x], gn.sum(x * x, axis=1), backend="array").graph_function
    return cpu.execution_plan.build_execution_plan(function, [ArgumentSpec((4, 8))], cpu.target.select_target())


def test_object_files_do_not_depend_on_the_compile_thread_count(cpu, monkeypatch):
    module, plan, results = cpu.runtime.object_files, build_small_plan(cpu), []
    monkeypatch.setattr(cpu.codegen.module, "MAX_MODULE_CHARACTERS", 0)
    for thread_count in (1, 3):
        monkeypatch.setattr(module, "count_usable_cores", lambda count=thread_count: count)
        results.append(module.compile_plan(plan))
    assert len(results[0]) > 2
    assert results[0] == results[1]


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
def test_compile_error_reaches_the_caller_and_stops_every_thread(cpu, monkeypatch, error_type):
    def raise_error(*arguments):
        raise error_type

    monkeypatch.setattr(cpu.runtime.object_files, "count_usable_cores", lambda: 3)
    monkeypatch.setattr(cpu.runtime.object_files, "emit_object_unlocked", raise_error)
    with pytest.raises(error_type):
        cpu.runtime.object_files.compile_plan(build_small_plan(cpu))
    assert "glassnet-llvm" not in [thread.name for thread in threading.enumerate()]


def test_concurrent_processes_use_one_cache_correctly(tmp_path):
    script = (
        "import glassnet as gn; x = gn.placeholder((2,));"
        "print([gn.function([x], x * factor)([1, 2])[1].item() for factor in (2, 3)])"
    )
    command, environment = [sys.executable, "-c", script], os.environ | {"GLASSNET_CACHE": str(tmp_path)}
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert {process.communicate()[0].strip() for process in processes} == {"[4.0, 6.0]"}
    assert len(list(tmp_path.glob("compiled/*"))) == 2


@pytest.mark.usefixtures("force_threading")
def test_llvm_coexists_with_numba():
    numba = pytest.importorskip("numba")
    before = numba.njit(lambda x: np.exp(x).sum())(np.zeros(3))
    assert fit_weights(threads=2) == fit_weights(threads=1)
    assert (run_scaling(11), before, numba.njit(lambda x: np.exp(x).sum())(np.zeros(4))) == ([11, 22], 3, 4)
