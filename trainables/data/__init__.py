"""This package reads users' files into a split, encoded `Dataset`."""
