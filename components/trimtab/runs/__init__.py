"""A run's folder, what its steps hand each other, and its summary."""
