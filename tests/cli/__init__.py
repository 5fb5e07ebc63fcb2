"""These tests run the command line."""
