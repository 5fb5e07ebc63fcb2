"""Refining the latents by the gradient of the decoder, which is written out for the kernels."""
