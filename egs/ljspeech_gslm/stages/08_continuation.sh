#!/usr/bin/env bash
# Continue spoken prompts with the settings that pass the resynthesis thresholds, and score them: perplexity and VERT.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 8 --stop_stage 8

run_sharded_job istp study continue
