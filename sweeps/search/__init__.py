"""Decides which trials to train next. It knows nothing of Ray."""
