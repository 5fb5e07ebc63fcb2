"""Encoding: from an image to a compressed file.

`pipeline.py` has the steps in order, and each step has a module:

1. `source.py` reads the image, as the `Request` that `options.py` made of the user's options asks.
2. `plan.py` decides how it is to be coded.
3. `lossy.py` or `lossless.py` codes it. `fallback.py` sees that a lossy file is never the larger.
4. `container.py` writes the file.
5. `self_check.py` checks it, and `result.py` describes it.

`batch.py` takes many images through those steps, on all cores.
"""
