"""`attach`: attention read from the kernels that a PyTorch model calls."""
