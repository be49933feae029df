#!/usr/bin/env bash
# Dump the encoder's features, which the whole grid shares. The phones are for the content probe.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 2 --stop_stage 2

run_command istp dump-features --exp-dir "$exp_dir" --estimate
run_cpu_job istp g2p
run_sharded_job istp dump-features
