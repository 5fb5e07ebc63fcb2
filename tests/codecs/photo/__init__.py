"""These tests cover the `photo` codec."""
