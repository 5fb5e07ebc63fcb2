"""`photo` in torch and in floats, for a batch of pictures: its definition, and its GPU path.

The kernels in the folder above are the same model in integers, tuned for a CPU, and only they write
and read files. `tests/codecs/photo/test_model.py` holds the two together, so change both.

A GPU replays a whole step from a CUDA graph, so nothing here may wait for the device.
"""
