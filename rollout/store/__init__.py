"""The run folder: its manifest, shard log, journal and failures, and how to read them back."""
