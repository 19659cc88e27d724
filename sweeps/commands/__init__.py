"""Holds one module for each command, which defines the command's Python function."""
