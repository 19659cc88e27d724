"""This package holds the language model and the beam decoder, which need no PyTorch."""
