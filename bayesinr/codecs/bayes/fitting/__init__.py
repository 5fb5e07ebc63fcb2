"""The parts that fit a `bayes` prior's field to a collection of pictures.

`initialisation.py` makes the tensors that a fit starts from, and `online_em.py` improves them.
`counts.py` and `hyperprior.py` fit the two models of the side information. `shortlist.py` runs the
slowest part of a step on a GPU, and `quantisation.py` rounds the result for the prior's file.
"""
