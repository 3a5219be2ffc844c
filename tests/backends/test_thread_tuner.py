"""The choice of thread count, with simulated timings."""

import pytest

# Seconds per batch, by thread count.
IDLE_TIMINGS = {4: 1e-4, 2: 2e-4, 1: 4e-4}
CONTENDED_TIMINGS = {4: 1e-2, 2: 5e-3, 1: 4e-4}


@pytest.fixture
def tuner(cpu):
    return cpu.runtime.thread_tuner.ThreadTuner(max_thread_count=4, cycles_per_batch=1e6)


def simulate_calls(tuner, timings, min_batch_count):
    """Returns (total time relative to the best thread count, seconds of the longest call)."""
    durations, total_batch_count = [], 0
    while total_batch_count < min_batch_count:
        thread_count, batch_count = tuner.select_call_size()
        durations.append(batch_count * timings[thread_count])
        tuner.record_timing(thread_count, batch_count, durations[-1])
        total_batch_count += batch_count
    return sum(durations) / (total_batch_count * min(timings.values())), max(durations)


def test_overhead_is_small_without_contention(tuner):
    slowdown, max_duration = simulate_calls(tuner, IDLE_TIMINGS, 100_000)
    assert slowdown < 1.02
    assert max_duration < 0.1


def test_thread_count_drops_under_contention_and_recovers(tuner):
    assert simulate_calls(tuner, CONTENDED_TIMINGS, 100_000)[0] < 1.25
    assert tuner.thread_count == 1
    simulate_calls(tuner, IDLE_TIMINGS, 100_000)
    assert tuner.thread_count == 4


def test_one_slow_call_does_not_change_the_thread_count(tuner):
    simulate_calls(tuner, IDLE_TIMINGS, 10_000)
    tuner.record_timing(4, 500, 3.0)
    assert tuner.thread_count == 4


def test_thread_count_recovers_soon_after_brief_contention(cpu):
    tuner = cpu.runtime.thread_tuner.ThreadTuner(max_thread_count=2, cycles_per_batch=1e6)
    simulate_calls(tuner, IDLE_TIMINGS, 10_000)
    for _ in range(2):
        tuner.record_timing(2, 250, 0.15)
    assert tuner.thread_count == 1
    simulate_calls(tuner, IDLE_TIMINGS, 1000)
    assert tuner.thread_count == 2


def test_thread_count_recovers_soon_after_a_trial_that_was_preempted(cpu):
    tuner = cpu.runtime.thread_tuner.ThreadTuner(max_thread_count=2, cycles_per_batch=1e6)
    simulate_calls(tuner, IDLE_TIMINGS, 10_000)
    for batch_count, seconds in (250, 0.15), (250, 0.15), (30, 0.06):
        tuner.record_timing(2, batch_count, seconds)
    assert tuner.thread_count == 1
    simulate_calls(tuner, IDLE_TIMINGS, 2000)
    assert tuner.thread_count == 2
