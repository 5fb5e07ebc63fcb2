"""The gradient of the decoder, written out for the kernels. Refinement and training share it."""
