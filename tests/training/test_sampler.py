"""The order of the samples in each epoch."""

import numpy as np

from glassnet.training.sampler import BatchSampler


def test_permutations_that_are_computed_ahead_equal_numpys_in_any_order_of_access():
    sampler = BatchSampler(12_000, 4_000, seed=5)
    for epoch in (0, 1, 2, 3, 1, 4, 2, 2):
        expected = np.random.default_rng([5, 1 + epoch]).permutation(12_000)
        np.testing.assert_array_equal(sampler.get_indices(3 * epoch, 3), expected)
