"""Scores, calibrates and blends the class probabilities of trained models. It needs no PyTorch."""
