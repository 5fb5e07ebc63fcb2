"""These tests fit priors."""
