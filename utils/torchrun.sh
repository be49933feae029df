#!/usr/bin/env bash
# Usage: torchrun.sh PROCESSES NODES COMMAND...
# Runs the command in PROCESSES processes on each node. Several nodes must be those of a Slurm job.
set -euo pipefail

process_count=$1 node_count=$2
shift 2
torchrun=(python3 -m torch.distributed.run --nproc-per-node "$process_count" --no-python)
[ "$node_count" != 1 ] || exec "${torchrun[@]}" --standalone "$@"

if [ -z "${SLURM_JOB_ID:-}" ]; then
    echo "error: training on $node_count nodes requires Slurm. Select it in cmd.sh, or use --num_nodes 1." >&2
    exit 2
fi
# Kaldi's slurm.pl also exports an enclosing job's memory variables, and srun rejects more than one.
# Without them, a step gets all of the job's memory.
unset SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU SLURM_MEM_PER_NODE
# This script runs on the job's first node.
exec srun --nodes "$node_count" --ntasks "$node_count" --kill-on-bad-exit "${torchrun[@]}" --nnodes "$node_count" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$(hostname):$((20000 + SLURM_JOB_ID % 10000))" "$@"
