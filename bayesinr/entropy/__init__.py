"""Entropy coding: from numbers to bits, and back.

- `range_coder` is the arithmetic coder, and `adaptive` codes grids of symbols with it.
- Trellis-coded quantisation has its `state_machine`, the probabilities of its indices in `symbols`,
  the encoder's search in `trellis`, and the writing and reading of the result in `indices`.
- Relative entropy coding sends a sample of a posterior, in independent `blocks` or as one
  `message`, whose bits the encoder chooses in `viterbi`.
"""
