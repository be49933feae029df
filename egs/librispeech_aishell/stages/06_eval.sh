#!/usr/bin/env bash
# Train the controls and the probes, and score every round, into RESULTS.md, results.json and report.html.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 6 --stop_stage 6

if [ "$nj" -gt 1 ]; then
    # A training's result depends on its thread count, so it is not left to a job that shares the cores.
    run_gpu_job istp eval --recognizer-only ${compare_options[@]+"${compare_options[@]}"}
    run_sharded_job istp eval ${compare_options[@]+"${compare_options[@]}"}
fi
run_gpu_job istp eval ${compare_options[@]+"${compare_options[@]}"}
