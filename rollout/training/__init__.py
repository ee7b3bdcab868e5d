"""Fits verifiers and generators. Only `learner` and `trainer` import torch."""
