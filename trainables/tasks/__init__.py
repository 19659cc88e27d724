"""What is learned from a data set: batches, augmentation, losses and scores."""
