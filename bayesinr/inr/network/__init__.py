"""The plain SIREN (Sitzmann et al., 2020): a small network whose hidden layers apply a sine.

`shape.py` lays out its weights, and `embedding.py` makes its inputs from coordinates. `forward.py`
runs it in torch, for fitting. `inference.py` runs it without torch, for decoding.
"""
