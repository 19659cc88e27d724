"""Keeps a sweep's state in its folder, its journal and its remote storage."""
