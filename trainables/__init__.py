"""Data, models and semi-supervised methods, trained in packs with PyTorch alone.

The settings, data, method and job modules import no PyTorch, so a sweep's driver can validate a
spec and plan work without paying for it.
"""
