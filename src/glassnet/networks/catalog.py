"""The named recipes: the classic tutorial networks with their published hyperparameters, and three tuned ones."""

from __future__ import annotations

from dataclasses import replace

from glassnet.networks.recipe import Recipe, Stage
from glassnet.utils.validation import lookup_by_name

_MNIST_VALIDATION_SPLIT = 5_000 / 60_000

_SOFTMAX = Recipe(
    "softmax",
    "No hidden layer: multinomial logistic regression",
    init="truncated_normal:0.1",
    optimizer="sgd",
    learning_rate=0.5,
    steps=5_000,
    plots_test=True,
    evaluate_every=100,
)
_WIDE = Recipe(
    "wide",
    "1,000 ReLU units with dropout and L2, initialized with far too large weights",
    hidden=(1000,),
    dropout=0.5,
    init="truncated_normal:1",
    l2_mean=0.01,
    optimizer="sgd",
    learning_rate=0.5,
    batch_size=32,
    epochs=3,
    validation_split=_MNIST_VALIDATION_SPLIT,
)
_DEEP_SIGMOID = replace(
    _SOFTMAX,
    name="deep-sigmoid",
    description="Five sigmoid layers, with slow initial convergence",
    hidden=(200, 100, 60, 30),
    activation="sigmoid",
)
_DEEP_RELU = replace(
    _DEEP_SIGMOID,
    name="deep-relu",
    description="The same five layers with ReLU and Adam",
    activation="relu",
    optimizer="adam",
    learning_rate=0.003,
)
_DEEP_ELU = replace(_DEEP_RELU, name="deep-elu", description="The same with ELU", activation="elu")
_DEEP_DROPOUT = replace(_DEEP_RELU, name="deep-dropout", description="The same with ReLU and dropout", dropout=0.25)
_ADAGRAD = Recipe(
    "adagrad",
    "300 ReLU units, squared error and Adagrad",
    hidden=(300,),
    dropout=0.24,
    init="truncated_normal:0.2",
    output_init="zeros",
    loss="softmax_squared_error",
    optimizer="adagrad",
    learning_rate=0.18,
    steps=15_000,
    validation_split=_MNIST_VALIDATION_SPLIT,
)
_ADAGRAD_LAYERS = replace(
    _ADAGRAD,
    name="adagrad-layers",
    description="The same with one initializer for both layers, and larger batches",
    dropout=0.25,
    output_init=None,
    bias_init=0.1,
    learning_rate=0.3,
    batch_size=200,
    steps=10_000,
)
_CNN = Recipe(
    "cnn",
    "The classic network of two 5x5 convolutions",
    stages=(Stage(32, 5), Stage(64, 5)),
    hidden=(1024,),
    dropout=0.5,
    init="truncated_normal:0.1",
    bias_init=0.1,
    learning_rate=1e-4,
    batch_size=50,
    steps=20_000,
    validation_split=_MNIST_VALIDATION_SPLIT,
)
_SPRINT = Recipe(
    "sprint",
    "A small convolutional network, trained for one epoch",
    stages=(Stage(8, 5, "valid"), Stage(24, 5, "valid")),
    hidden=(192,),
    init="lecun",
    output_init="zeros",
    augment={"shift": 1},
    label_smoothing=0.1,
    optimizer_settings={"beta1": 0.85, "beta2": 0.95},
    learning_rate=0.01,
    schedule="one-cycle",
    batch_size=96,
    epochs=1,
)
_BEST_MLP = Recipe(
    "best-mlp",
    "Dense layers only, trained on distorted images",
    hidden=(768, 384),
    augment={"shift": 1.5, "rotation": 10, "scale": 0.1, "elastic": 0.7},
    label_smoothing=0.1,
    optimizer="adamw",
    optimizer_settings={"beta2": 0.99, "weight_decay": 0.02},
    learning_rate=0.002,
    schedule="one-cycle",
    batch_size=128,
    epochs=24,
    validation_split=_MNIST_VALIDATION_SPLIT,
)
_BEST_CNN = Recipe(
    "best-cnn",
    "3x3 convolutions with batch norm, augmentation and weight averaging",
    stages=(Stage(32, repeats=2), Stage(64, repeats=2)),
    hidden=(256,),
    normalization="batch",
    dropout=0.3,
    augment={"shift": 1.5, "rotation": 6, "scale": 0.08},
    label_smoothing=0.1,
    optimizer="adamw",
    optimizer_settings={"beta2": 0.99, "weight_decay": 0.05},
    learning_rate=0.004,
    schedule="one-cycle",
    average=0.998,
    batch_size=64,
    epochs=12,
    validation_split=2_000 / 60_000,
)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        *(_SOFTMAX, _WIDE, _DEEP_SIGMOID, _DEEP_RELU, _DEEP_ELU, _DEEP_DROPOUT, _ADAGRAD, _ADAGRAD_LAYERS, _CNN),
        *(_SPRINT, _BEST_MLP, _BEST_CNN),
    )
}


def get(name: str) -> Recipe:
    """Returns the recipe in `RECIPES` that has this name."""
    return lookup_by_name("recipe", name, RECIPES)
