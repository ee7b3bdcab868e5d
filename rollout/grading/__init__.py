"""Finds the final answer in an output, and judges it."""
