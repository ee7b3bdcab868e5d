"""Best-of-N on datatrove's inference runner. Checkpoints are off, which is its fastest."""

import sys
import tempfile
import time

from datatrove.data import Document
from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
from datatrove.pipeline.writers import JsonlWriter
from loguru import logger

from benchmarks.peers import serve


async def ask(document, generate):
    return await generate({"messages": [{"role": "user", "content": document.text}]})


def best_of_n(url: str, prompts: list[str], n: int, in_flight: int) -> float:
    config = InferenceConfig(
        server_type="endpoint",
        model_name_or_path="mock",
        endpoint_url=url,
        rollouts_per_document=n,
        max_concurrent_generations=in_flight,
        # By default no document waits, so a slot is idle while the next one is read.
        max_concurrent_documents=4 * in_flight // n + 1,
    )
    with tempfile.TemporaryDirectory() as folder:
        runner = InferenceRunner(ask, config, JsonlWriter(folder, compression=None))
        runner.run(Document(prompt, str(index)) for index, prompt in enumerate(prompts))
        return time.time()


if __name__ == "__main__":
    logger.configure(handlers=[{"sink": sys.stderr, "level": "WARNING"}])
    serve(best_of_n)
