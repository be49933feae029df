#!/usr/bin/env bash
# Usage: select_gpu.sh JOB_INDEX GPU_COUNT COMMAND...
# Runs the command on one of the first GPU_COUNT visible GPUs, assigned round-robin by the 1-based JOB_INDEX.
set -euo pipefail

job_index=$1 gpu_count=$2
shift 2
IFS=, read -ra gpus <<< "${CUDA_VISIBLE_DEVICES-$(seq -s , 0 $((gpu_count - 1)))}"
[ ${#gpus[@]} -ge "$gpu_count" ] || gpu_count=${#gpus[@]}
[ "$gpu_count" = 0 ] || export CUDA_VISIBLE_DEVICES=${gpus[(job_index - 1) % gpu_count]}
exec "$@"
