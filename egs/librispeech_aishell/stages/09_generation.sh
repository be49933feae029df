#!/usr/bin/env bash
# Score stage 8's speech, and add the scores to RESULTS.md, results.json and report.html.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 9 --stop_stage 9

[ "$nj" = 1 ] || run_sharded_job istp eval generation
run_gpu_job istp eval generation
