"""The data: problems, samples, steps, and the requests and results of the three kinds of engine."""
