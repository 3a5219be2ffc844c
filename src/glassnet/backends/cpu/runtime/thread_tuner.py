"""Tunes the thread count and the number of batches of an executable's next call. Neither affects the results."""

from __future__ import annotations

import itertools
import math
from collections import deque

from glassnet.backends.chunk_sizer import ChunkSizer

SECONDS_PER_CALL = 0.05  # generated code returns to Python at this interval, to handle Ctrl-C
MAX_TRIAL_OVERHEAD = 0.01  # the fraction of the time that trials of other thread counts may cost
MIN_TRIAL_INTERVAL, MAX_TRIAL_INTERVAL = 0.1, 5.0  # seconds
MIN_SPEEDUP = 1.2  # to switch to another thread count


class ThreadTuner:
    """Uses the thread count that was fastest in recent calls, and periodically tries the others. Not thread-safe.

    Under CPU contention a preempted thread delays all others at each barrier, so fewer threads can be much faster.
    """

    def __init__(self, max_thread_count: int, cycles_per_batch: float) -> None:
        self.thread_count = max_thread_count
        self._chunk_sizer = ChunkSizer(SECONDS_PER_CALL, max(1, int(2e7 / (cycles_per_batch + 100))), max_growth=2)
        counts = [max_thread_count >> shift for shift in range(max_thread_count.bit_length())]
        self._candidate_counts = itertools.cycle(counts)
        self._seconds_to_trial = MIN_TRIAL_INTERVAL if max_thread_count > 1 else math.inf
        self._seconds_since_switch = 0.0
        # By thread count, the seconds per batch of the last two calls, since one slow call may be noise.
        self._timings: dict[int, deque[float]] = {}

    def select_call_size(self) -> tuple[int, int]:
        """(thread_count, max_batch_count) for the next call."""
        if self._seconds_to_trial > 0:
            return self.thread_count, self._chunk_sizer.steps_per_call
        trial_thread_count = next(count for count in self._candidate_counts if count != self.thread_count)
        return trial_thread_count, max(1, self._chunk_sizer.steps_per_call // 8)

    def record_timing(self, thread_count: int, batch_count: int, seconds: float) -> None:
        if thread_count != self.thread_count:
            self._timings.pop(thread_count, None)
            self._seconds_to_trial = MIN_TRIAL_INTERVAL + seconds
        self._timings.setdefault(thread_count, deque(maxlen=2)).append(seconds / batch_count + 1e-9)
        times = {count: min(timings) for count, timings in self._timings.items()}
        best_count = min(times, key=lambda count: times[count] * (1 if count == self.thread_count else MIN_SPEEDUP))
        self._seconds_to_trial -= seconds
        self._seconds_since_switch += seconds
        if best_count != thread_count:
            overhead = max(seconds - batch_count * times[best_count], 0)
            self._seconds_to_trial = min(self._seconds_to_trial + overhead / MAX_TRIAL_OVERHEAD, MAX_TRIAL_INTERVAL)
            if thread_count > self.thread_count:  # contention that has been brief will probably end soon
                self._seconds_to_trial = min(self._seconds_to_trial, self._seconds_since_switch / 2)
        if thread_count in (best_count, self.thread_count):
            if best_count != self.thread_count:
                self.thread_count, self._chunk_sizer.steps_per_call = best_count, batch_count
                self._seconds_to_trial, self._seconds_since_switch = MIN_TRIAL_INTERVAL, 0.0
            self._chunk_sizer.record_call(batch_count, batch_count * self._timings[best_count][-1])
