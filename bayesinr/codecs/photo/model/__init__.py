"""The networks in torch and in floats, for training. A test holds them to the kernels."""
