"""In the user's process: feeds the scheduler, flushes results, and holds a run to its budget."""
