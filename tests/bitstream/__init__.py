"""These tests write and read the container."""
