"""Models in other programs' formats."""

from glassnet.export.onnx_model import export_onnx

__all__ = ["export_onnx"]
