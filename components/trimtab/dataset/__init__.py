"""The Petastorm format, shard arithmetic and the stream. Needs Arrow and NumPy only."""
