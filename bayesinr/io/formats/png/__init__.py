"""The PNG format."""
