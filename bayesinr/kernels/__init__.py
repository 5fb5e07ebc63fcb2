"""Kernels: inner loops that are compiled to machine code, and the means to write them.

`compiling` has the decorators that make a kernel, and `lanes` the vector code that some are written
in. `tile`, `product`, `network` and `learning` are the matrix kernels that the codecs share.
"""
