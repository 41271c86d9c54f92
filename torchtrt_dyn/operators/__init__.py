"""Operators that the pack adds to `torch.ops`, where no graph of PyTorch's own will do."""
