"""`glassnet recipes`."""

from dataclasses import asdict

from glassnet.cli.options import JsonOption
from glassnet.cli.output import print_result
from glassnet.cli.training_display import format_training_setup
from glassnet.networks import RECIPES


def list_recipes(as_json: JsonOption = False) -> None:
    width = max(map(len, RECIPES))
    lines = []
    for name, recipe in RECIPES.items():
        lines += [f"{name:{width}}  {recipe.description}", f"{'':{width}}  {format_training_setup(recipe)}"]
    print_result({"recipes": [asdict(recipe) for recipe in RECIPES.values()]}, "\n".join(lines), as_json)
