"""A compiled training step, bound to its data."""

from __future__ import annotations

import math
import operator
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from glassnet.backends import Function
from glassnet.backends.chunk_sizer import ChunkSizer
from glassnet.graph import Variable
from glassnet.graph.node import Array
from glassnet.graph.shapes import round_up_to_power_of_two
from glassnet.training.sampler import BatchSampler

_MAX_DENSE_SIZE = 2**23  # elements of a sparse or on-disk input that are loaded into a dense array for one call


@dataclass(frozen=True)
class BoundTrainStep:
    """A step is identified by the number of steps before it."""

    function: Function
    variables: list[Variable]
    arrays: list[Array]
    sample_indices: Array | None
    """The rows of `arrays` that are trained on, or `None` for all."""
    sampler: BatchSampler
    chunk_sizer: ChunkSizer

    @property
    def variable_version(self) -> int:
        """Increases whenever a variable of the step changes."""
        return sum(map(operator.attrgetter("version"), self.variables))

    def get_batch_indices(self, step: int, step_count: int = 1) -> Array:
        indices = self.sampler.get_indices(step, step_count)
        return indices if self.sample_indices is None else self.sample_indices[indices]

    def pin_data(self) -> AbstractContextManager[object]:
        """Keeps dense data on the device inside the block."""
        return nullcontext() if self._count_loaded_elements() else self.function.pin_on_device(*self.arrays)

    def _count_loaded_elements(self) -> int:
        """Per sample, over the inputs that are sparse or on disk."""
        return sum([math.prod(array.shape[1:]) for array in self.arrays if not isinstance(array, np.ndarray)])

    def run_chunk(self, step: int, end_step: int) -> Array:
        """Runs some of the steps from `step` to `end_step` in one call, and returns the loss before each."""
        step_count = min(end_step - step, self.chunk_sizer.steps_per_call, self.sampler.count_remaining_steps(step))
        # A batch larger than the data is rounded, so that data sets of similar size share compiled code.
        batch_size = min(self.sampler.batch_size, round_up_to_power_of_two(self.sampler.sample_count))
        start_time, arrays, indices = time.perf_counter(), self.arrays, self.get_batch_indices(step, step_count)
        if element_count := self._count_loaded_elements():
            step_count = min(step_count, max(_MAX_DENSE_SIZE // (element_count * batch_size), 1))
            indices = indices[: step_count * batch_size]
            # Padded to a full batch, so that a short last batch runs the same code wherever the call began.
            arrays = [np.asarray(array[np.resize(indices, max(len(indices), batch_size))]) for array in arrays]
            indices = np.arange(len(indices))
        losses: Array = self.function.over_batches(*arrays, batch_size=batch_size, order=indices)
        self.chunk_sizer.record_call(step_count, time.perf_counter() - start_time)
        return losses
