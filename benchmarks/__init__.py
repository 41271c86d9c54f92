"""The pack beside stock Torch-TensorRT, in one run."""
