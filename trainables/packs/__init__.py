"""This package trains many trials as one batched computation."""
