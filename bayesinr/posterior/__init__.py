"""Fitting one image: its posterior, its latents, and meeting a size or quality target."""
