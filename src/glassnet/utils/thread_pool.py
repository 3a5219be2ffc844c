"""Reusable worker threads, since starting one can take half a millisecond. An idle worker blocks on its queue."""

from __future__ import annotations

import functools
import operator
import os
import queue
import threading
from collections.abc import Callable, Sequence

WorkerTask = Callable[[], object]
_idle_workers: list[queue.SimpleQueue[WorkerTask]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)  # a child inherits no threads


def run_in_parallel(tasks: Sequence[WorkerTask]) -> None:
    """Runs the first task on the calling thread and the others on workers. The tasks must end with a barrier."""
    workers = [_acquire_worker() for _ in tasks[1:]]
    submissions = [functools.partial(worker.put, task) for worker, task in zip(workers, tasks[1:], strict=True)]
    try:
        # No bytecode runs between these calls, so Ctrl-C cannot leave some tasks waiting at a barrier for the others.
        list(map(operator.methodcaller("__call__"), [*submissions, tasks[0]]))
    finally:
        _idle_workers.extend(reversed(workers))


def run_in_background(task: WorkerTask) -> None:
    """Starts `task` on a worker, and does not wait for it."""
    worker = _acquire_worker()
    worker.put(task)
    worker.put(functools.partial(_idle_workers.insert, 0, worker))


def _acquire_worker() -> queue.SimpleQueue[WorkerTask]:
    try:
        return _idle_workers.pop()
    except IndexError:
        task_queue: queue.SimpleQueue[WorkerTask] = queue.SimpleQueue()
        threading.Thread(target=_run_worker, args=[task_queue], name="glassnet", daemon=True).start()
        return task_queue


def _run_worker(task_queue: queue.SimpleQueue[WorkerTask]) -> None:
    while True:
        task_queue.get()()
