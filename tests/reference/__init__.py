"""The `photo` networks in torch and in floats: what the kernels and their gradients are held to."""
