"""Runs sweeps on a Ray cluster through its Jobs API. semisweep has no server of its own."""
