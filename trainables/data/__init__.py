"""From users' files to a split, encoded `Dataset`."""
