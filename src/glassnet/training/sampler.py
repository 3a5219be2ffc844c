"""Chooses the samples of each training step."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from glassnet.graph.node import Array
from glassnet.utils.thread_pool import run_in_background

_MIN_PREFETCHED_SAMPLES = 10_000  # fewer are shuffled in little more time than waking a worker takes


@dataclass(frozen=True)
class BatchSampler:
    """Reshuffles for each epoch, whose last batch may be short.

    A batch is a function of the step alone, so that any step can be replayed or resumed.
    """

    sample_count: int
    batch_size: int
    seed: int | None
    """`None` disables shuffling."""
    first_step: int = 0
    first_epoch: int = 0
    _permutations: list[tuple[int, Array] | None] = field(
        default_factory=lambda: [None, None], init=False, repr=False, compare=False
    )
    """The last (epoch, permutation) that was computed for an even epoch, and for an odd one."""

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.sample_count // self.batch_size)

    def count_epochs(self, step: int) -> float:
        return self.first_epoch + (step - self.first_step) / self.steps_per_epoch

    def count_remaining_steps(self, step: int) -> int:
        """Returns the number of steps from `step` to the end of its epoch."""
        return self.steps_per_epoch - (step - self.first_step) % self.steps_per_epoch

    def continue_from(self, previous: BatchSampler | None, step: int, *, starts_new_epoch: bool) -> BatchSampler:
        """Returns the sampler from `step` on. It continues the epoch of `previous` if their parameters are equal."""
        if previous is None:
            return replace(self, first_step=step)
        if not starts_new_epoch and replace(previous, first_step=self.first_step, first_epoch=self.first_epoch) == self:
            return previous
        return replace(self, first_step=step, first_epoch=math.ceil(previous.count_epochs(step)))

    def get_indices(self, step: int, step_count: int) -> Array:
        """Returns the sample indices of `step_count` steps from `step`, which must lie within one epoch."""
        epoch, batch = divmod(step - self.first_step, self.steps_per_epoch)
        permutation = self._get_permutation(epoch)
        is_large = self.sample_count >= _MIN_PREFETCHED_SAMPLES and self._is_shuffled
        if is_large and epoch and not batch:
            # Shuffling can take a quarter of a small network's epoch, during which other cores are idle.
            run_in_background(functools.partial(self._get_permutation, epoch + 1))
        return permutation[batch * self.batch_size : (batch + step_count) * self.batch_size]

    @property
    def _is_shuffled(self) -> bool:
        return self.seed is not None and self.steps_per_epoch > 1

    def _get_permutation(self, epoch: int) -> Array:
        """Needs no lock: if two threads compute the same permutation, their results are equal."""
        epoch = epoch if self._is_shuffled else 0
        entry = self._permutations[epoch % 2]
        if entry is None or entry[0] != epoch:
            permutation = np.arange(self.sample_count)
            if self._is_shuffled:
                np.random.default_rng([self.seed or 0, 1 + self.first_epoch + epoch]).shuffle(permutation)
            entry = self._permutations[epoch % 2] = epoch, permutation
        return entry[1]
