#!/usr/bin/env bash
# Write RESULTS.md, results.json and report.html.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 10 --stop_stage 10

run_command istp study report --exp-dir "$exp_dir"
