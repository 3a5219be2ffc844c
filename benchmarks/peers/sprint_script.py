"""`python -m benchmarks.peers.sprint_script IDX_DIRECTORY RECIPE`: 99% on MNIST in one epoch of PyTorch.

RECIPE is "torch", which was tuned in PyTorch, or "same" for glassnet's `sprint`.
"""

import json
import sys

import torch
from torch import nn

from benchmarks.workloads.networks import read_idx

IS_SAME_RECIPE = sys.argv[2] == "same"


def load_split(split):
    images, labels = map(torch.tensor, read_idx(sys.argv[1], split))
    images = images.view(-1, 1, 28, 28) / 255
    return images if IS_SAME_RECIPE else (images - 0.13) / 0.31, labels


def build_model(filter_counts, second_size, unit_count):
    first_count, second_count = filter_counts
    feature_count = second_count * ((13 - second_size) // 2) ** 2
    layers = [nn.Conv2d(1, first_count, 5), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Conv2d(first_count, second_count, second_size), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()]
    layers += [nn.Linear(feature_count, unit_count), nn.ReLU(), nn.Linear(unit_count, 10)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def shift_images(images):
    """Shifts each image by up to one pixel along each axis."""
    windows = nn.functional.pad(images[:, 0], (1, 1, 1, 1)).unfold(1, 28, 1).unfold(2, 28, 1)
    rows, columns = torch.randint(3, (2, len(images)))
    return windows[torch.arange(len(images)), rows, columns][:, None]


torch.manual_seed(0)
(x, y), (x_test, y_test) = load_split("train"), load_split("t10k")
if IS_SAME_RECIPE:
    model, batch_size, learning_rate, betas = build_model((8, 24), 5, 192), 96, 0.01, (0.85, 0.95)
    for name, weight in model.named_parameters():
        nn.init.zeros_(weight) if "bias" in name else nn.init.kaiming_normal_(weight, nonlinearity="linear")
    nn.init.zeros_(model[-1].weight)
else:
    model, batch_size, learning_rate, betas = build_model((16, 32), 3, 128), 64, 0.006, (0.7, 0.9)
batches = torch.randperm(len(x)).split(batch_size)
optimizer = torch.optim.Adam(model.parameters(), betas=betas, fused=True)
schedule = torch.optim.lr_scheduler.OneCycleLR(
    optimizer, learning_rate, len(batches), pct_start=0.2, anneal_strategy="linear", cycle_momentum=False
)
for batch in batches:
    optimizer.zero_grad()
    images = shift_images(x[batch]) if IS_SAME_RECIPE else x[batch]
    nn.functional.cross_entropy(model(images), y[batch], label_smoothing=0.1).backward()
    optimizer.step()
    schedule.step()
with torch.no_grad():
    predicted = torch.cat([model(batch).argmax(1) for batch in x_test.split(500)])
print(json.dumps({"test_accuracy": (predicted == y_test).float().mean().item()}))
