"""Runs a sweep from this machine: the driver, Ray Tune and the workers' resources."""
