"""The graders, one to a file. Each is a `Grader`."""
