#!/usr/bin/env bash
# Fit k-means for each width N and size K.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 3 --stop_stage 3

run_sharded_job istp study tokenizers
