#!/usr/bin/env bash
# Pack the best round, with its scores, into a self-contained model directory.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 10 --stop_stage 10

run_cpu_job istp pack "$exp_dir/packed" --round best
