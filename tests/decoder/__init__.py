"""These tests hold the decoder in C to the one in Python."""
