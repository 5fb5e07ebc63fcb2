"""Kernels: inner loops that are compiled to machine code, and the means to write them.

`jit` has the decorators that make a kernel, and `lanes` the vector code that some are written
in. `matmul`, `product`, `network` and `backprop` are the matrix kernels that the codecs share.
"""
