"""Best-of-N on Ray Data's HTTP processor.

It sends a batch's requests one after another, so those in flight are the batches that run at once.
One actor with a batch for each is far cheaper than an actor for each.
"""

import logging
import math
import os
import tempfile
import time

from benchmarks.peers import serve
from rollout_actors.cluster.connection import connect


def best_of_n(url: str, prompts: list[str], n: int, in_flight: int) -> float:
    os.environ["RAY_DATA_DEFAULT_ASYNC_BATCH_UDF_MAX_CONCURRENCY"] = str(in_flight)
    import ray.data  # It reads that variable as it loads.
    from ray.data.llm import HttpRequestProcessorConfig, build_processor

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    ray.data.DataContext.get_current().enable_progress_bars = False
    config = HttpRequestProcessorConfig(
        url=f"{url}/v1/chat/completions",
        concurrency=1,
        batch_size=math.ceil(len(prompts) * n / in_flight),
    )
    processor = build_processor(
        config,
        preprocess=lambda row: {
            "payload": {"model": "mock", "messages": [{"role": "user", "content": row["prompt"]}]}
        },
        postprocess=lambda row: {"text": row["http_response"]["choices"][0]["message"]["content"]},
    )
    rows = [{"prompt": prompt} for prompt in prompts for _ in range(n)]
    with tempfile.TemporaryDirectory() as folder:
        processor(ray.data.from_items(rows, override_num_blocks=1)).write_parquet(folder)
        return time.time()


if __name__ == "__main__":
    with connect():
        serve(best_of_n)
