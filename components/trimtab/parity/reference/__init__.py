"""Plain in-memory training, which shares no code with the stream."""
