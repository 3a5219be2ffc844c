"""Renders the page, whose menus list what the library has registered."""

from __future__ import annotations

from glassnet.networks.build import NORMALIZATIONS
from glassnet.networks.scaling import SCALING_METHODS
from glassnet.nn.activations import ACTIVATIONS
from glassnet.nn.initializers import INITIALIZERS
from glassnet.optim.registry import OPTIMIZERS
from glassnet.optim.schedules import SCHEDULES
from glassnet.playground.presets import LESSON_PRESETS, RECIPE_PRESETS
from glassnet.playground.uploads import MAX_UPLOAD_BYTES, UPLOAD_LIMIT_MESSAGE
from glassnet.report.page import render_themed_page

# The label of each built-in dataset's button, and the SVG paths of its icon in two colors.
_DATASET_BUTTONS = {
    "spiral": ("Spiral", "M12 10.5a3 3 0 0 1 0 6a6.5 6.5 0 0 1 0-13.5", "M12 13.5a3 3 0 0 1 0-6a6.5 6.5 0 0 1 0 13.5"),
    "xor": ("XOR", "M15 4h5v5h-5zM4 15h5v5H4z", "M4 4h5v5H4zM15 15h5v5h-5z"),
    "circles": ("Circles", "M12 9a3 3 0 1 0 .01 0", "M12 3a9 9 0 1 0 .01 0"),
    "moons": ("Moons", "M2.5 14a6.5 8 0 0 1 13 0", "M8.5 10a6.5 8 0 0 0 13 0"),
    "curve": ("Curve", "M3 20h.01M5 8h.01M11 8h.01M13 19h.01M21 13h.01M17 9h.01", "M2 16C9-2 12 30 22 6"),
    "shapes": ("Shapes", "M8 2l6 6-6 6-6-6z", "M17 12.5a4.5 4.5 0 1 0 .01 0"),
    "digits": ("Digits", "M3 5h6v14H3M4 12h5", "M14 5v8h7V5v14"),
    "mnist": ("MNIST", "M2 6l8-1-5 15", "M14 8c2-6 10-2 4 5l-4 6 8-1"),
}


def render_page() -> str:
    choices = {
        "activation": list(ACTIVATIONS),
        "init": [None, *INITIALIZERS, "normal:0.001", "normal:1"],
        "normalization": list(NORMALIZATIONS),
        "optimizer": list(OPTIMIZERS),
        "schedule": list(SCHEDULES),
        "l2": [0, 1e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 1],
        "batch_size": [1, 4, 8, 16, 32, 64, 128, 256, 512],
        "steps": [100, 300, 1000, 3000, 10_000, 30_000, 100_000],
        "dropout": [0, 0.05, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9],
        "learning_rate": [float(f"{digit}e{exponent}") for exponent in range(-6, 3) for digit in (1, 3)],
        "scaling": list(SCALING_METHODS),
        "keep_best": [False, True],
        "seed": list(range(10)),
        "speed": [1, 3, 10, 30, 100, 300, 1000, None],
    }
    constants = {
        "choices": choices,
        "maxUploadBytes": MAX_UPLOAD_BYTES,
        "uploadLimitMessage": UPLOAD_LIMIT_MESSAGE,
    }
    return render_themed_page(
        "glassnet.playground",
        "playground.html",
        constants=constants,
        datasets=_DATASET_BUTTONS,
        preset_groups={"Lessons": LESSON_PRESETS, "Recipes for MNIST": RECIPE_PRESETS},
        max_upload_megabytes=MAX_UPLOAD_BYTES // 10**6,
    )
