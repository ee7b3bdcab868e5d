# ReST-EM, with the paper's sampling: rollout self-train self_train/rest_em problems.path=FILE generator.model=MODEL
output: runs/rest_em
method: rest_em
rounds: 3
strategy:
  n: 32
per_problem: 10 # right solutions, so that easy problems do not dominate
generator:
  temperature: 0.7
  top_k: 40
