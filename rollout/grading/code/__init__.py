"""Judges Python programs by running their tests in a sandbox."""
