#!/usr/bin/env bash
# Compare the continuations pairwise with an LLM judge, and write the listening test pages.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 9 --stop_stage 9

run_gpu_job istp study judge
run_cpu_job istp study listening
