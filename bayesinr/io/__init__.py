"""Files to pictures and back, and files to their stored samples and back."""
