#!/usr/bin/env bash
# Round 0: train the FSQ tokenizer and a text-to-unit model on its units, and decode pseudo-labels.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 4 --stop_stage 4

run_training_job istp train-s2u-fsq
run_sharded_job istp extract --round 0
run_cpu_job istp dedup --round 0
run_training_job istp train-t2u --round 0
run_sharded_job istp decode-t2u --round 0
