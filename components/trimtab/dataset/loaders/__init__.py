"""What a training loop iterates: NumPy batches, `tf.data` and PyTorch, over a dataset or a mixture."""
