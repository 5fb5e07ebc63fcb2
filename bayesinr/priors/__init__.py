"""Priors: their settings, their file, and where they are kept."""
