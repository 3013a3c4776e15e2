"""The ways in which workers share the training of a model."""
