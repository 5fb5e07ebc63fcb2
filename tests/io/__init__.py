"""These tests read and write other file formats."""
