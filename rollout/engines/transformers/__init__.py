"""The embedded generator: a decode loop on a transformers model, for a CPU, Apple or CUDA."""
