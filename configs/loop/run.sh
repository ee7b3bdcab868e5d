#!/usr/bin/env bash
# The whole loop on two CPU cores: sample, label, train a verifier, then select and search with it.
# Usage: configs/loop/run.sh [FOLDER]. Run it again to resume.
set -euo pipefail
here=$(dirname "$0")
out=${1:-runs/loop}
unseen=("$here/sample.yaml" seed=2 problems.limit=150 strategy.n=8)
verifier=("verifier.model=$out/model" verifier.engine=transformers)

rollout run "$here/sample.yaml" "output=$out/samples"
rollout run "${unseen[@]}" "output=$out/unseen"
# These problems all follow one pattern, so only a whole match means the same problem.
rollout export "$out/samples" --format unpaired --to "$out/data" --overwrite \
    --exclude "$out/unseen" --ngram 0
rollout train "$here/train.yaml" "data=$out/data" "output=$out/model"
rollout score "$out/unseen" "${verifier[@]}" "output=$out/selected"
rollout run "${unseen[@]}" "${verifier[@]}" strategy.name=beam strategy.depth=8 "output=$out/beam"
rollout report "$out/selected" "$out/beam"
