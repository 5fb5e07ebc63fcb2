"""The TIFF format."""
