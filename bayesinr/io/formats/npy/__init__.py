"""The NPY format."""
