"""From the name of a model of transformers to its engines. Importing this needs the extra `hub`."""

from transformers.exporters.auto import register_backend

from .exporter import TensorRTConfig, TensorRTExporter, TensorRTRunner

__all__ = ["TensorRTConfig", "TensorRTExporter"]

register_backend(TensorRTExporter, TensorRTRunner)
