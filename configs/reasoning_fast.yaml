# Long solutions from an 8B reasoning model, with each setting that trades something for speed.
#
#   rollout run reasoning_fast problems.path=problems.jsonl output=runs/reasoning-fast
#
# Long reasoning is bound by reading the KV cache. These settings have not been measured on a GPU:
# run problems.limit=200 with and without them, and compare tokens/s and accuracy.

strategy:
  name: best_of_n
  n: 8

generator:
  model: Qwen/Qwen3-8B
  engine: vllm

  # The model's makers advise these for thinking mode.
  temperature: 0.6
  top_p: 0.95
  top_k: 20

  # A trace that is still thinking at 28,000 tokens is made to answer, and its row is marked.
  thinking_tokens: 28000
  max_tokens: 32000
  context_length: 36864

  # Drafts tokens from the text so far and from finished solutions, and checks them in one pass.
  # The distribution stays the same, so a resume may turn it on or off.
  speculation: true

  # Halves the cache, so twice as many solutions fit and each step reads half as much.
  # It is not exact: it changes the model's distribution, so a resume must keep it.
  engine_args:
    kv_cache_dtype: fp8
