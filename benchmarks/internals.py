"""The imports from glassnet's private modules. They are deferred, so that a suite loads only what it measures."""

from unittest.mock import patch

import numpy as np


def get_recorder_class():
    from glassnet.training.recorder import Recorder

    return Recorder


def get_max_snapshot_count():
    from glassnet.training.recorder.scheduler import MAX_SNAPSHOT_COUNT

    return MAX_SNAPSHOT_COUNT


def build_explanation_sections(run):
    from glassnet.report.explanation_section import build_explanation_section, list_columns
    from glassnet.report.label_errors import build_label_error_table
    from glassnet.report.source import ReportSource

    source = ReportSource(run)
    return build_explanation_section(source), build_label_error_table(source), list_columns(source)


def clear_loaded_code():
    """Empties the in-process cache of compiled code."""
    from glassnet.backends.cpu.runtime import jit

    jit._loaded_modules.clear()


def limit_cache_size(max_bytes):
    """Returns a context manager in which the disk cache holds at most `max_bytes`."""
    from glassnet.backends.cpu.runtime import cache

    return patch.object(cache, "MAX_CACHE_BYTES", max_bytes)


def _compute_thread_fractions(sequence, thread_count):
    """The fraction of a kernel sequence's work that the generated code gives to each of equally fast threads."""
    if sequence.partition.kind == "serial":
        return np.eye(thread_count)[0]
    item_count = sequence.partition.item_count
    group_count = sequence.shard_count or item_count
    boundaries = np.floor(np.linspace(0, group_count, thread_count + 1) + 0.5) * item_count // group_count
    return np.diff(boundaries) / item_count


def estimate_parallel_speedup(model, x, y, batch_size):
    """Returns (thread count, barriers per step, speedup) of the training step, from the compiler's cost model."""
    functions = []
    model.fit(x, y, steps=1, batch_size=batch_size, callbacks=[lambda run: functions.append(run.train_step.function)])
    (executable,) = functions[0].runner.programs.values()
    critical_path_cycles = 0
    for region in executable.plan.regions:
        thread_cycles = sum(
            _compute_thread_fractions(sequence, executable.thread_count)
            * sum(kernel.cycles for kernel in sequence.kernels)
            for sequence in region
        )
        critical_path_cycles += max(thread_cycles)
    return executable.thread_count, len(executable.plan.regions), executable.cycles / critical_path_cycles
