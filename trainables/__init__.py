"""This package holds the data, models and methods, and trains them in packs with PyTorch alone.

The settings, data, method and job modules don't import PyTorch, so a sweep's driver can validate a
spec and plan work without that slow import.
"""
