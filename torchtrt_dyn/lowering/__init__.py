"""Changes to Torch-TensorRT's lowering that let the pack's operators reach their converters."""
