"""An `if` on a tensor's values. One trace holds both sides, and `torch.where` picks the results."""
