"""On PYTHONPATH, with TRITON_INTERPRET=1: vLLM's CPU build then runs the GPU's model runner.

It chooses that runner only if Triton lists a backend for the CPU, which the interpreter never uses.
"""

from triton.backends import backends

backends["cpu"] = backends["nvidia"]
