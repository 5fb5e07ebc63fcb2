"""Priors: their settings, their file, where they are kept, and how they are fitted."""
