"""Reads a spec, validates it, and fills in its defaults from the data."""
