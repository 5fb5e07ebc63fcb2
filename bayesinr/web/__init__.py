"""The decoder for browsers, and the pages that hold it."""
