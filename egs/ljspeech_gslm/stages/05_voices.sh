#!/usr/bin/env bash
# Train a unit-to-speech model for each setting.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 5 --stop_stage 5

run_sharded_job istp study voices
