"""Image files to pictures and back. Nothing here imports torch."""
