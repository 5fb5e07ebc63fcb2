"""These tests cover the `jpeg` codec."""
