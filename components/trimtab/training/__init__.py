"""Models, the loop, averaging and soups. Needs TensorFlow."""
