"""These tests use the library as a program does: by the API, the Pillow plugin and Zarr."""
