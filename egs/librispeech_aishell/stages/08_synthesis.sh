#!/usr/bin/env bash
# Run text-to-speech and voice conversion on the Seed-TTS lists, or on pairs sampled from the test sets.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 8 --stop_stage 8

resolve_u2s_rounds
for round in $u2s_rounds; do
    run_sharded_job istp synthesize --round "$round"
    run_sharded_job istp convert --round "$round"
done
