#!/usr/bin/env bash
# Train a de-tokenizer for round 0, and one for the best round.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 7 --stop_stage 7

resolve_u2s_rounds
run_sharded_job istp dump-mels
if [ -n "$u2s_dir" ]; then
    run_cpu_job istp g2p --set "${u2s_dir##*/}"
    run_cpu_job istp dump-features --set "${u2s_dir##*/}"
fi
for round in $u2s_rounds; do
    if [ -n "$u2s_dir" ]; then
        run_sharded_job istp extract --round "$round" --set "${u2s_dir##*/}"
        run_sharded_job istp decode-t2u --round "$round" --set "${u2s_dir##*/}"
    fi
    run_sharded_job istp align --round "$round"
    run_training_job istp train-u2s --round "$round"
done
