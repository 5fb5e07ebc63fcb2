"""These tests load priors and the configs that describe them."""
