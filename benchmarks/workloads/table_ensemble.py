"""A generated table, and the layers of its default ensemble as one formula for PyTorch and JAX.

The formula encodes the columns densely, so that the peers' embeddings are matmuls rather than lookups and scatters. It
omits the embedding's fixed scales, centering and gains, which slightly favors the peers.
"""

import numpy as np

ROW_COUNT, NUMERIC_COUNT, CATEGORICAL_COUNT, CATEGORY_COUNT = 100_000, 14, 6, 8
MEMBER_COUNT, EMBEDDING_SIZE, KNOT_COUNT, HIDDEN_WIDTHS = 8, 4, 128, (128, 64)
BATCH_SIZE, DROPOUT, LEARNING_RATE, AVERAGE_DECAY, LABEL_SMOOTHING = 256, 0.1, 0.008, 0.999, 0.02


def generate_table():
    """Returns float32 rows of numbers and then category codes, and int64 labels."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(ROW_COUNT, NUMERIC_COUNT))
    codes = rng.integers(CATEGORY_COUNT, size=(ROW_COUNT, CATEGORICAL_COUNT))
    labels = numbers[:, 0] * numbers[:, 1] + (codes[:, 0] > 3) + rng.normal(size=ROW_COUNT) > 0.5
    return np.hstack([numbers, codes]).astype(np.float32), labels.astype(np.int64)


def create_weights():
    rng, width = np.random.default_rng(0), MEMBER_COUNT * EMBEDDING_SIZE
    weights = {
        "numbers": rng.normal(0, 0.05, (NUMERIC_COUNT, KNOT_COUNT, width)),
        "categories": rng.normal(0, 0.1, (CATEGORICAL_COUNT, CATEGORY_COUNT, width)),
    }
    sizes = (NUMERIC_COUNT + CATEGORICAL_COUNT) * EMBEDDING_SIZE, *HIDDEN_WIDTHS, 2
    for index in range(len(sizes) - 1):
        weights[f"kernel{index}"] = rng.normal(0, sizes[index] ** -0.5, (MEMBER_COUNT, *sizes[index : index + 2]))
        weights[f"bias{index}"] = np.zeros((MEMBER_COUNT, 1, sizes[index + 1]))
    return {name: value.astype(np.float32) for name, value in weights.items()}


def create_constants():
    """Returns the knots and the category codes."""
    return np.linspace(-3, 3, KNOT_COUNT, dtype=np.float32), np.arange(CATEGORY_COUNT, dtype=np.float32)


def compute_member_logits(library, weights, constants, rows, activate):
    """Returns shape (members, batch, classes). `activate(h, layer_index)` applies ReLU and dropout."""
    (knots, codes), columns = constants, rows.T[:, :, None]
    fractions = library.clip((columns[:NUMERIC_COUNT] - knots) * (KNOT_COUNT / 6), 0, 1)
    one_hot = library.where(columns[NUMERIC_COUNT:] == codes, 1.0, 0.0)
    fields = library.concatenate([fractions @ weights["numbers"], one_hot @ weights["categories"]])
    h = fields.reshape(*fields.shape[:2], MEMBER_COUNT, EMBEDDING_SIZE).swapaxes(0, 2)
    h = h.reshape(MEMBER_COUNT, len(rows), -1)
    for index in range(len(HIDDEN_WIDTHS) + 1):
        h = (activate(h, index) if index else h) @ weights[f"kernel{index}"] + weights[f"bias{index}"]
    return h
