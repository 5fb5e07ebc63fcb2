"""These tests follow a picture's colour, metadata and calibration through a file."""
