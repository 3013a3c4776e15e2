"""The run folder: locations, manifests and events."""
