"""Runs a function that releases the GIL, such as a large NumPy copy, on several threads."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def split_range(length: int, count: int) -> list[slice]:
    """`count` contiguous slices of about equal size that cover `range(length)`."""
    return [slice(*bounds) for bounds in itertools.pairwise(length * index // count for index in range(count + 1))]


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results in order, with one thread per item. The first item runs on the calling thread.

    Unlike `ThreadPoolExecutor`, this also works after the main thread has ended.
    """
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def process_item(index: int) -> None:
        try:
            results[index] = function(items[index])
        except Exception as error:
            errors[index] = error

    workers = [threading.Thread(target=process_item, args=[index], name="glassnet") for index in range(1, len(items))]
    for worker in workers:
        worker.start()
    process_item(0)
    for worker in workers:
        worker.join()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
