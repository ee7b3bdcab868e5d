# A 135M outcome verifier. It has the label at every token, so it can also judge unfinished work.
model: HuggingFaceTB/SmolLM2-135M-Instruct
kind: orm
separator: "\n"
training:
  epochs: 2
  batch_size: 16
  learning_rate: 1e-4
  checkpoint_seconds: 300
