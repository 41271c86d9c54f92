"""Making PyTorch keep sizes symbolic, for as long as it traces for TensorRT."""
