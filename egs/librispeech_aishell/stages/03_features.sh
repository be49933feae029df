#!/usr/bin/env bash
# Check the free disk space, and dump the frozen encoder's features, which all rounds share.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 3 --stop_stage 3

run_command istp dump-features --exp-dir "$exp_dir" --estimate
run_sharded_job istp dump-features
