# Find which strategy suits which difficulty, and then give each new problem the right one.
#
#   rollout sweep compute_optimal output=runs/sweep
#   rollout run compute_optimal strategy.policy=runs/sweep/policy.yaml strategy.n=8 \
#       seed=1 output=runs/applied
#
# As it stands this is simulated, and needs no GPU. For real work, replace the last three sections
# with your own problems, generator and step-level verifier. The sweep's problems need gold
# answers; the new ones do not.

strategy:
  name: compute_optimal
  # The most samples with which to gauge a problem's difficulty. They are reused and charged.
  max_probe: 4
  bins: 5
  # One run for each entry, and for each combination of its lists. The best_of_n run also stands
  # for every smaller n.
  sweep:
    - {name: best_of_n, n: 32}
    - {name: beam, n: [4, 8, 16], width: 4}
    - {name: lookahead, n: [4, 8], k: 1}
    - {name: revision, chains: [1, 4], length: [2, 4]}

problems:
  path: builtin:arithmetic
  limit: 300
  min_operations: 1
  max_operations: 12

generator:
  engine: simulated

verifier:
  engine: simulated
