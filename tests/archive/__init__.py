"""These tests pack, verify and restore folders of files."""
