"""Many files: finding them, where each goes, what was done before, and checking them."""
