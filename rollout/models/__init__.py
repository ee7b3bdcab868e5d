"""What generators and verifiers share: a model's files, its tokenizer, and ways to load it."""

import os

# Read when the libraries are first imported, and inherited by the processes that they start.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
# CPU replicas share their cores. By default an idle torch thread spins for milliseconds, and keeps
# the thread that it waits for from running.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
