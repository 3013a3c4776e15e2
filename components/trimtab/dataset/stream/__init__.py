"""From a dataset's files to shuffled batches."""
