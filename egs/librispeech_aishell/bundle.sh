#!/usr/bin/env bash
# Trains the bundled models, packs them into exp/bundled/, and scores them in the report of exp/bundle.
# It needs all of mini's corpora. Its arguments, such as --nj 2, are passed to each run.sh.
set -euo pipefail

recipe=$(CDPATH='' cd -P -- "$(dirname -- "$0")" && pwd)
options=(--preset mini --train_hours 7 "$@")
"$recipe/run.sh" "${options[@]}" --tag bundle --rounds 2 --stop_stage 5 \
    --set 'encoder.name=openai/whisper-base encoder.layer=6 augment.hours=1.5 eval.perturbed_seconds=30'
. "$recipe/path.sh"

compare_options=()
for entry in mini-en-zh=bundled mini-en-zh-fast=bundled_fast; do
    name=${entry%=*}
    "$recipe/run.sh" "${options[@]}" --tag "$name" --init_model "$recipe/exp/bundle/round2" \
        --config "$recipe/conf/${entry#*=}.yaml" --stop_stage 5
    istp pack --model "$recipe/exp/$name/round1" --half --credits "$recipe/CREDITS.md" "$recipe/exp/bundled/$name"
    compare_options+=(--compare "$name=$recipe/exp/bundled/$name")
done
"$recipe/run.sh" "${options[@]}" --tag bundle --stage 6 "${compare_options[@]}"
