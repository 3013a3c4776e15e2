"""The contenders of the races in races/training.py."""
