"""These tests cover the comparison of codecs."""
