"""Training sets from a run, a shard at a time."""
