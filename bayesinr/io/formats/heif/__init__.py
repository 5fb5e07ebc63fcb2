"""The HEIF format."""
