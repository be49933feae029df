#!/usr/bin/env bash
# Resynthesize the single-speaker test set, and score it: WER, MCD, log-F0 RMSE and predicted MOS.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 6 --stop_stage 6

run_sharded_job istp study resynthesize
