import struct

import numpy as np
import pytest


@pytest.fixture(scope="session")
def tiny_arrays():
    """Four arrays under the names that MNIST's files have."""
    generator = np.random.default_rng(0)
    return {
        "train-images-idx3-ubyte": generator.integers(0, 256, (30, 5, 4), np.uint8),
        "train-labels-idx1-ubyte": np.arange(30, dtype=np.uint8) % 3,
        "t10k-images-idx3-ubyte": generator.integers(0, 256, (6, 5, 4), np.uint8),
        "t10k-labels-idx1-ubyte": np.arange(6, dtype=np.uint8) % 3,
    }


@pytest.fixture(scope="session")
def tiny_idx(tiny_arrays):
    return {
        name: struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        for name, array in tiny_arrays.items()
    }


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a temporary file, and return its path."""

    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
