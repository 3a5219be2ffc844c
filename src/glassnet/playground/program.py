"""The Python program that reproduces a run. All of a user's text is written by `repr`, so it stays a string."""

from __future__ import annotations

import inspect
import textwrap
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

from glassnet import nn
from glassnet.networks import Recipe
from glassnet.networks.build import build_trained_layers
from glassnet.networks.changes import DelayedDropout
from glassnet.networks.heads import Head
from glassnet.nn.initializers import INITIALIZERS, ConstantInitializer, VarianceScaling, get_default_initializer
from glassnet.nn.layers import Affine
from glassnet.playground.config import EMPTY_RECIPE
from glassnet.playground.datasets import LoadedData
from glassnet.playground.exports import build_reproducing_recipe
from glassnet.playground.trainer import Trainer
from glassnet.playground.uploads import get_extraction_directory

_PROGRAM_TEMPLATE = """\
{imports}import glassnet as gn
from glassnet import nn, recipes

{extraction}data = gn.load_data({data_arguments})
network = {network}
recipe = {recipe}
model = recipes.make_model(
    recipe, data, network=network, seed={seed}, backend={backend!r}, preprocessing=data.preprocessing
)
print(model.summary())
recipes.fit(model, recipe, data)
print("Validation:", model.evaluate(data.validation.x, data.validation.y))
"""
_NETWORK_FIELDS = "stages", "hidden", "skips", "activation", "normalization", "init", "output_init", "bias_init"
_POSITIONAL_PARAMETERS = "units", "filters", "kernel_size", "window", "rate", "function"


def format_program(trainer: Trainer, data: LoadedData) -> str:
    """Call it through `Trainer.call`."""
    entry, origin, extraction = data.entry, data.dataset.origin, ""
    source = str(entry.path or entry.name)
    if entry.path and entry.upload_path:
        source = f"./{entry.path.relative_to(entry.upload_path.parent).as_posix()}"
        if entry.path != entry.upload_path:
            directory_name = get_extraction_directory(entry.upload_path).name
            extraction = f"shutil.unpack_archive({entry.upload_path.name!r}, {directory_name!r}, 'zip')\n"
    options = {"target": origin.target, "drop": origin.drop, "validation_fraction": origin.validation_fraction}
    data_arguments = [repr(source), *(f"{name}={value!r}" for name, value in options.items() if value)]
    recipe = build_reproducing_recipe(trainer)
    return _PROGRAM_TEMPLATE.format(
        imports="import shutil\n\n" if extraction else "",
        extraction=extraction,
        data_arguments=", ".join(data_arguments),
        network=format_network(recipe, data.dataset.train.x.shape[1:], trainer.model.network.outputs[0].shape[-1] or 1),
        recipe=_format_multiline_call("recipes.Recipe", _list_field_arguments(_remove_network_fields(recipe))),
        seed=trainer.model.seed,
        backend=trainer.model.backend,
    )


def format_network(recipe: Recipe, input_shape: tuple[int, ...], output_count: int) -> str:
    """The constructor calls of the layer objects that `make_model` builds. `input_shape` has no batch dimension."""
    layers = nn.Sequential(*build_trained_layers(recipe, input_shape, Head(output_count, [], {}))).layers
    if len(input_shape) == 1:
        layers = [layer for layer in layers if not isinstance(layer, nn.Flatten)]
    return _format_multiline_call("nn.Sequential", _format_layers(layers))


def _remove_network_fields(recipe: Recipe) -> Recipe:
    """A change of the dropout rate needs the initial rate in the recipe too."""
    names = _NETWORK_FIELDS if recipe.changes_dropout else (*_NETWORK_FIELDS, "dropout")
    return replace(recipe, **{name: getattr(EMPTY_RECIPE, name) for name in names})


def _format_layers(layers: list[Any]) -> list[str]:
    return [_format_layer(layer) for layer in layers if not isinstance(layer, nn.Dropout) or layer.rate]


def _format_layer(layer: Any) -> str:
    if isinstance(layer, DelayedDropout):
        return "recipes.DelayedDropout()"
    if isinstance(layer, nn.Residual):
        shortcut = [f"shortcut={_format_layer(layer.shortcut)}"] if isinstance(layer.shortcut, nn.Layer) else []
        arguments = [*_format_layers(layer.branch.layers), *shortcut, f"name={layer.name!r}"]
        return _format_multiline_call("nn.Residual", arguments)
    values, arguments = _get_constructor_values(layer), []
    for name, parameter in inspect.signature(type(layer)).parameters.items():
        if name in _POSITIONAL_PARAMETERS:
            arguments.append(_format_layer_argument(values[name]))
        elif (text := _format_layer_argument(values[name])) != repr(parameter.default):
            arguments.append(f"{name}={text}")
    return f"nn.{type(layer).__name__}({', '.join(arguments)})"


def _get_constructor_values(layer: nn.Layer) -> dict[str, Any]:
    """Undoes the defaults that the constructor has resolved."""
    values = dict(vars(layer))
    if isinstance(layer, nn.MaxPool2D) and layer.strides == layer.window:
        values["strides"] = None
    if isinstance(layer, Affine):
        bias_init = layer.bias_init
        values["activation"] = None if layer.activation is nn.linear else layer.activation
        values["init"] = None if layer.init == get_default_initializer(layer.activation) else layer.init
        values["bias"] = bias_init is not None
        values["bias_init"] = bias_init.value if isinstance(bias_init, ConstantInitializer) else 0.0
    return values


def _format_layer_argument(value: Any) -> str:
    if isinstance(value, nn.normal):
        return f"nn.{'truncated_normal' if isinstance(value, nn.truncated_normal) else 'normal'}({value.stddev!r})"
    if isinstance(value, VarianceScaling | ConstantInitializer):
        names = (repr(name) for name, initializer in INITIALIZERS.items() if initializer == value)
        return next(names, f"nn.initializers.{value!r}")
    if isinstance(value, tuple) and len(set(value)) == 1:
        return repr(value[0])
    return repr(getattr(value, "__name__", value))


def _format_multiline_call(function_name: str, arguments: list[str]) -> str:
    lines = "".join(f"{argument},\n" for argument in arguments)
    return f"{function_name}(\n{textwrap.indent(lines, '    ')})"


def _list_field_arguments(value: Any) -> list[str]:
    """The keyword arguments of a dataclass that differ from their defaults."""
    arguments = []
    for field in fields(value):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if (argument := getattr(value, field.name)) != default:
            arguments.append(f"{field.name}={_format_literal(argument)}")
    return arguments


def _format_literal(value: Any) -> str:
    if is_dataclass(value):
        return f"recipes.{type(value).__name__}({', '.join(_list_field_arguments(value))})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_literal, value))}{',' if len(value) == 1 else ''})"
    return repr(value)
