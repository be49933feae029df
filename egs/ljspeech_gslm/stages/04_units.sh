#!/usr/bin/env bash
# Extract each setting's units, and score their bitrate and their content.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 4 --stop_stage 4

run_sharded_job istp study units
