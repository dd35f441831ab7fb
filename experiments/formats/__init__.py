"""Any pure JAX function as a SavedModel, ONNX or TFLite file that has been run and compared."""

from experiments.formats.exporting import export
from experiments.formats.model import Model

__all__ = ["Model", "export"]
