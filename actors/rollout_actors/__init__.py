"""Runs the library's work on replicas: on Ray, or in one process."""
