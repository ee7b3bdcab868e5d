"""All that a strategy may do, and the seeds, keys and replay of its requests."""
