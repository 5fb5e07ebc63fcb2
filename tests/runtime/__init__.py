"""These tests cover devices, threads and memory."""
