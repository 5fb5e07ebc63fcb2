"""These tests read compressed files, whole and in part."""
