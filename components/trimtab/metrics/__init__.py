"""The scores that all models share, the threshold, and the order that the deciding metric puts models in."""
