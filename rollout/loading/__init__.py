"""Settings in, a typed config out. It knows the strategies, whose keys are their own."""
