"""Runs pretrained encoders, and keeps what they make of each input."""
