import threading

import pytest

from glassnet.utils.parallel import map_in_threads, split_range


def test_items_run_concurrently_and_results_keep_their_order():
    barrier = threading.Barrier(3, timeout=60)

    def list_indices(rows):
        barrier.wait()
        return list(range(10)[rows])

    assert map_in_threads(list_indices, split_range(10, 3)) == [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]


def test_error_of_the_earliest_item_is_raised():
    with pytest.raises(KeyError, match="second"):
        map_in_threads({"first": 1}.__getitem__, ["first", "second", "third"])
