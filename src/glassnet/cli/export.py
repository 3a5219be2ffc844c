"""`glassnet export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.load_model import LoadedModel
from glassnet.cli.options import JsonOption, RunArgument
from glassnet.cli.output import print_result
from glassnet.cli.parameters import Option
from glassnet.utils.atomic_write import check_replaceable
from glassnet.utils.text import format_list


def export_model(
    run: RunArgument,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default model.onnx, beside the model.")] = None,
    pixels: Annotated[
        Literal["uint8", "float32"] | None, Option(help="The image input: 0 to 255, or floats from 0 to 1.")
    ] = None,
    inputs: Annotated[
        Literal["named", "matrix"] | None,
        Option(help="A table's columns: one input each (the default for an ensemble), or one matrix."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    from glassnet.export import export_onnx

    loaded = LoadedModel(run, ExecutionConfig())
    out = out or loaded.path.with_suffix(".onnx")
    loaded.validate_output_path(out)
    check_replaceable(out, ".onnx")
    signature = export_onnx(loaded.model, out, pixels=pixels, inputs=inputs)
    if loaded.run:
        loaded.run.discard_if_replaced(out)
    lines = [f"Wrote {out}."]
    for heading, tensors in (("Input:", signature.inputs), ("Output:", signature.outputs)):
        for tensor in tensors:
            shape = ", ".join(["batch", *map(str, tensor.shape[1:])])
            lines.append(f"{heading:9}{tensor.name}, {tensor.dtype} ({shape}). {tensor.meaning}")
    if signature.columns and len(signature.inputs[0].shape) > 1:
        lines.append(f"Columns: {format_list(signature.columns, 100)}")
    print_result({"out": str(out), **asdict(signature)}, "\n".join(lines), as_json)
