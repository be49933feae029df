#!/usr/bin/env bash
# Later rounds: train a CTC tokenizer on the previous round's pseudo-labels, then a new text-to-unit model.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 5 --stop_stage 5

for ((round = 1; round <= rounds; round++)); do
    run_training_job istp train-s2u-ctc --round "$round"
    run_sharded_job istp extract --round "$round"
    run_cpu_job istp dedup --round "$round"
    run_training_job istp train-t2u --round "$round"
    run_sharded_job istp decode-t2u --round "$round"
    if should_stop_after_round "$round"; then
        rounds=$round
    fi
done
