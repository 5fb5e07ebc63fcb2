"""The method of COMBINER (Guo et al., 2023): compression with a Bayesian implicit representation.

An *implicit neural representation* is a small network that maps a signal's coordinates to its
values. Here that is a SIREN, whose weights have a Gaussian *prior* that both sides know. The
encoder fits a Gaussian *posterior* over the weights to one signal, and sends one sample of it. That
takes about as many bits as the *KL* divergence of the posterior from the prior. Each step has a
module:

1. `model.py` is the SIREN with Gaussian weights, and its prior.
2. `prior.py` fits the prior to a collection of signals.
3. `posterior.py` fits a posterior to one signal, under a budget of KL.
4. `coding.py` turns the posterior into bytes, by relative entropy coding.

The model may be edited. `probe.py` finds out whether the kernels may still stand in for it, and
`signal_model.py` runs it through torch if they may not.

The folders hold the steps' parts. `network/` is the plain SIREN, `fitting/` serves the two fits,
and `coders/` chooses the sample. `correction/` applies steps 3 and 4 to the small SIREN that
corrects a picture in the `photo` and `bayes` codecs.
"""
