#!/bin/bash
# Runs any `rollout` command on the nodes of a SLURM job. From an environment that has Rollout:
#   sbatch --nodes=4 infra/slurm/job.sbatch run RECIPE.yaml output=/shared/runs/first
# Add your site's partition and account. docs/cluster.md has the rest.
#SBATCH --job-name=rollout
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --mem=0
#SBATCH --time=24:00:00
# Keep this for two nodes or more: `ray symmetric-run` refuses a node on which any Ray runs, and
# ends with `ray stop`, which kills all of your Ray processes there, whichever job they belong to.
#SBATCH --exclusive
# A job that loses a node or is preempted starts again, and the run resumes.
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail
unset RAY_ADDRESS

# One node needs no cluster: Rollout starts a private Ray, and ends only that.
if ((SLURM_JOB_NUM_NODES == 1)); then
    exec rollout "$@"
fi

# This node is the head. Another one looks it up, since a node's own name may mean loopback to it.
head_ip=$(srun --nodes=1 --ntasks=1 --exclude="$SLURMD_NODENAME" getent ahostsv4 "$(hostname)" |
    awk 'NR == 1 {print $1}')
address=$head_ip:6379

# The head's ports are open to the whole cluster, so each job has a token of its own.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# On the node's own disk, and short enough for the path of a socket.
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID
# Ray's 30 seconds are too few for Python to load from a network file system.
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=600

# `ray symmetric-run` exits with 0 when Ray fails to start, so the command notes its own status.
status_file=$(mktemp)
trap 'rm -f "$status_file"' EXIT
note_status='file=$1; shift; "$@"; echo $? > "$file"'

# Without RAY_ADDRESS, Rollout would start a private Ray and leave the other nodes idle.
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpu-bind=none --export=ALL \
    ray symmetric-run --address="$address" --min-nodes="$SLURM_JOB_NUM_NODES" -- \
    sh -c "$note_status" sh "$status_file" env RAY_ADDRESS="$address" rollout "$@" || true

if [[ ! -s $status_file ]]; then
    echo "rollout: the Ray cluster did not start, or was lost; the lines above say why" >&2
    exit 1
fi
exit "$(<"$status_file")"
