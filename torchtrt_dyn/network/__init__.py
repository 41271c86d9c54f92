"""The primitives that add layers to a TensorRT network."""
