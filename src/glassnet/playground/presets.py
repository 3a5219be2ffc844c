"""One-click configurations: the experiments of the lessons, and the named recipes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from glassnet.networks import RECIPES, Recipe, Stage
from glassnet.playground.config import EMPTY_RECIPE


@dataclass(frozen=True)
class Preset:
    title: str
    hint: str
    """What to watch, and what to try next."""
    data: str
    recipe: Recipe


def _define_lesson(title: str, hint: str, data: str, **hyperparameters: Any) -> Preset:
    defaults: dict[str, Any] = {"scaling": "none", "learning_rate": 0.01, "batch_size": 32, "steps": 1500}
    return Preset(title, hint, data, replace(EMPTY_RECIPE, **defaults | hyperparameters))


_DEEP_SIGMOID = {"hidden": (24,) * 5, "activation": "sigmoid", "init": "normal:0.1"}

LESSON_PRESETS = {
    "activations": _define_lesson(
        "Activation functions",
        "ReLU units bend the curve only at corners. Switch to tanh for smooth bends, or to linear for none at all.",
        "curve",
        hidden=(16, 16),
    ),
    "wiring": _define_lesson(
        "Network topology",
        "With no hidden layer the boundary is a straight line, which cannot separate XOR. Add a dense layer.",
        "xor",
        steps=600,
    ),
    "batches": _define_lesson(
        "Batch size",
        "With one sample per step, the curve never settles. Pin this run, and raise the batch size to 32.",
        "curve",
        hidden=(16, 16),
        activation="tanh",
        batch_size=1,
        steps=3000,
    ),
    "valley": _define_lesson(
        "Momentum",
        "Plain SGD crawls along a flat valley of the loss. Pin this run, and switch the optimizer to momentum.",
        "circles",
        hidden=(8,),
        activation="tanh",
        optimizer="sgd",
        learning_rate=0.02,
    ),
    "optimizers": _define_lesson(
        "Optimizers",
        "Random weights turn into patterns of pixels. Pin this run, and compare SGD with Adam or Adagrad.",
        "digits",
        hidden=(48,),
        init="normal:0.01",  # larger random weights would hide the patterns
        optimizer="sgd",
        learning_rate=0.1,
        steps=600,
    ),
    "depth": _define_lesson(
        "Vanishing gradients",
        "The graph darkens toward the input: each sigmoid shrinks the gradient, until almost none is left.",
        "circles",
        **_DEEP_SIGMOID,
    ),
    "depth_cures": _define_lesson(
        "Skip connections",
        "The same sigmoid layers, but skip connections carry the gradient to the first one, so the network learns.",
        "circles",
        **_DEEP_SIGMOID,
        skips=(1, 2, 3, 4),
    ),
    "sigmoid_relu_dropout": _define_lesson(
        "Sigmoid, ReLU and dropout",
        "Sigmoid layers start slowly. Pin this run, switch to ReLU, and then add a dropout of 0.25 as it trains.",
        "digits",
        hidden=(200, 100, 60, 30),
        activation="sigmoid",
        init="truncated_normal:0.1",
        learning_rate=0.003,
        steps=1000,
    ),
    "overfitting": _define_lesson(
        "Overfitting",
        "The boundary bends around single points, and only the training loss keeps falling. Try an L2 penalty of 0.01.",
        "moons",
        hidden=(64, 64),
        batch_size=100,
    ),
    "convolutions": _define_lesson(
        "Convolution filters",
        "Random filters become edge detectors, and each feature map is bright where its filter matches the image.",
        "shapes",
        stages=(Stage(6, 5), Stage(8), Stage(8)),
        l2=0.005,
        steps=800,
    ),
    "autoencoder": _define_lesson(
        "A bottleneck",
        "As in an autoencoder, each image passes through a code of three numbers. Is one number enough?",
        "digits",
        hidden=(32, 3, 32),
        activation="tanh",
        steps=1000,
    ),
}
"""By the name of the lesson whose topic each demonstrates."""

_RECIPE_HINTS = {
    "softmax": "Each class's weights become a noisy template: red pixels count for it, and blue ones against.",
    "wide": "The loss starts in the hundreds, and most weights still look like noise at the end.",
    "deep-sigmoid": "The loss stays flat for about 1,000 steps, while little gradient reaches the first layers.",
    "deep-relu": "Every layer gets a gradient from the first step. Compare it with deep-sigmoid.",
    "deep-elu": "No unit dies, since ELU has a slope everywhere. Compare it with deep-relu.",
    "deep-dropout": "The faint batch loss stays above the training loss, since only the batches have dropout.",
    "adagrad": "Press Reset: the output layer starts at zero, so the first layer has no gradient at step 0.",
    "adagrad-layers": "Press Reset: both layers have a gradient at step 0, unlike in adagrad.",
    "cnn": "The second convolution's feature maps are coarser than the first's, since pooling halves their size.",
    "sprint": "One epoch of MNIST is enough to beat deep-relu, which trains for eight.",
    "best-mlp": "The faint batch loss stays highest, since batches have distorted images and smoothed labels.",
    "best-cnn": "The gradient reaches the first convolution through every layer, without vanishing.",
}
RECIPE_PRESETS = {
    name: Preset(name, f"{recipe.description}. {_RECIPE_HINTS[name]}", "mnist", recipe)
    for name, recipe in RECIPES.items()
}
PRESETS = LESSON_PRESETS | RECIPE_PRESETS
