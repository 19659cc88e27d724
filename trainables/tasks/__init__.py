"""This package turns a data set into batches, augmentations, losses and scores."""
