"""The Bayesian SIREN: its classes, drawing it, and fitting and coding its posterior."""
