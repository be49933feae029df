#!/usr/bin/env bash
# Prepare the Kaldi data directories under data/, and validate them.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 1 --stop_stage 1

if [ -z "$train_set" ]; then
    run_command python3 local/gslm.py "$preset" data --librispeech "$LIBRISPEECH" --ljspeech "$LJSPEECH" --arctic "$ARCTIC"
fi
import_sets
if [ -n "$voice_set" ]; then
    import_set "$voice_set" "${voice_stem}_train" --valid "${voice_stem}_valid" --test "${voice_stem}_test"
fi
