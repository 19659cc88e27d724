"""One module for each command, which is also the Python function of the same name."""
