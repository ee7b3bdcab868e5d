# RISE: rollout self-train self_train/rise problems.path=FILE generator.model=MODEL
# The model improves on its own best of 16. Add teacher.model to learn from a stronger one.
output: runs/rise_loop
method: rise
rounds: 2
strategy:
  turns: 2
  window: 2 # earlier attempts in view, in evaluation too
tau: 0.4 # a right turn weighs 12 times a wrong one
evaluation:
  turns: 5
