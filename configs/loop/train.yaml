# A 135M outcome verifier. It has the label at every token, so it can also judge unfinished work.
model: HuggingFaceTB/SmolLM2-135M-Instruct
kind: orm
separator: "\n"
training:
  batch_size: 16
  learning_rate: 1e-4
  micro_batch_tokens: 1024 # a CPU is faster on small pieces
  checkpoint_seconds: 300
