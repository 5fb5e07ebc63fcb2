"""Rows of raw samples in a file."""
