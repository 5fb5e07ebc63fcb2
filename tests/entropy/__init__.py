"""These tests cover the entropy coders."""
