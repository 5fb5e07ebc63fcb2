"""These tests cover the codecs, with a folder for each."""
