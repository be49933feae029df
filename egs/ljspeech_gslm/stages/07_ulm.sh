#!/usr/bin/env bash
# Train a language model on the units of each setting.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 7 --stop_stage 7

if is_distributed; then
    run_training_job istp train-ulm
else
    run_sharded_job istp train-ulm
fi
