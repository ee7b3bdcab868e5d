# A 135M outcome verifier. It has the label at every step, so it can also judge unfinished work.
model: HuggingFaceTB/SmolLM2-135M-Instruct
kind: orm
level: step
chat: false # the template would add a third to every row
separator: "\n"
language_weight: 0 # it would move the features that the head was fitted to
training:
  batch_size: 16
  learning_rate: 6e-5
  warmup: 0.1
  micro_batch_tokens: 2048
  checkpoint_seconds: 300
