"""The only process that runs kernels. It takes requests as JSON lines; tensors never leave it."""
