# STaR, with the paper's schedule: rollout self-train self_train/star problems.path=FILE generator.model=MODEL
# Put worked examples in prompts.solve if the model needs them.
output: runs/star_loop
method: star
rounds: 20
patience: 3
growth: 1.2 # each round trains a fifth longer
training:
  steps: 40
  warmup: 100
  schedule: constant
