"""Every change that the pack makes to PyTorch and Torch-TensorRT."""
