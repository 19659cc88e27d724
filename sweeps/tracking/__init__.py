"""Writes sweeps to MLflow."""
