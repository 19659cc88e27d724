"""Writes exports, each of which is one trained model with its config."""
