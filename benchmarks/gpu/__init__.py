"""The whole system on one GPU, beside bare vLLM at its defaults. It downloads nothing.

A part ends within nine minutes, and saves its figures. Every call prints the table of all the
parts that its folder holds. docs/benchmarks.md has the method.
"""
