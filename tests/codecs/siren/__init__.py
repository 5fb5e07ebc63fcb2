"""These tests cover the `siren` codec."""
