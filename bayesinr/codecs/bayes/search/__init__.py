"""The parts of the `bayes` encoder, which searches for the payload that codes a picture best.

`analysis.py` cuts the picture into tiles, and `mode_decision.py` chooses each tile's prior by the
costs in `tile_costs.py` and `rate_models.py`. `posterior.py` codes the weights under that prior.
`refinement.py` improves their posterior with the gradient from `gradient.py`. `rate_control.py`
repeats those steps until a target is met, as thoroughly as `recipes.py` says.
"""
