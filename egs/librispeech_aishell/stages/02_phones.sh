#!/usr/bin/env bash
# Convert every set's transcripts to phones (G2P).
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 2 --stop_stage 2

run_cpu_job istp g2p
