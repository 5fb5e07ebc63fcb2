"""These tests cover the `exact` codec."""
