#!/usr/bin/env bash
# shellcheck disable=SC2034  # parse_options.sh reads these variables.
set -euo pipefail

usage="Usage: ablations.sh [--option value]...
Reruns a finished experiment's rounds with one component of the method changed, and adds each result to its report.

  --tag NAME            the experiment, in exp/NAME (demo); each ablation goes to exp/NAME_ABLATION
  --ablations 'NAME...' any of no_dedup, fine_tune and self_train; by default all
  --rounds N            rounds per ablation; by default the experiment's"

tag=demo ablations="no_dedup fine_tune self_train" rounds=''
options="tag ablations rounds"

recipe=$(CDPATH='' cd -P -- "$(dirname -- "$0")" && pwd)
. "$recipe/utils/parse_options.sh"

get_ablation_overrides() {
    case $1 in
        # Repeated units need more T2U slots per phone, and make many CTC targets longer than their input.
        no_dedup) echo loop.dedup=false t2u.ctc.slots=12 decode.max_units_per_phone=8 s2u.train.max_left_out=80 ;;
        fine_tune) echo loop.weights=previous ;;
        self_train) echo loop.targets=self ;;
        *) die "unknown ablation '$1'. Did you mean $(find_closest_match "$1" no_dedup fine_tune self_train)?" ;;
    esac
}

base_dir=$recipe/exp/$tag
for name in $ablations; do get_ablation_overrides "$name" > /dev/null; done
[ -d "$base_dir/round1" ] ||
    die "$base_dir has no rounds to compare with. Train them with: ./run.sh --tag $(quote_arguments "$tag")"
. "$recipe/path.sh"
rounds=${rounds:-$(istp configure --exp-dir "$base_dir" --get rounds)}
[ -d "$base_dir/round$rounds" ] || die "$base_dir has no round $rounds to compare with. Give a lower --rounds."

compare_options=()
for name in $ablations; do
    ablation_dir=${base_dir}_$name
    mkdir -p "$ablation_dir"
    # Round 0 is reused. If an override affects it, its fingerprint changes and it is retrained.
    if [ ! -d "$ablation_dir/round0" ]; then
        rm -rf "$ablation_dir/.round0" && cp -R "$base_dir/round0" "$ablation_dir/.round0" &&
            mv "$ablation_dir/.round0" "$ablation_dir/round0"
    fi
    for file in options.sh config.yaml config_base.json bundled_config.yaml; do
        if [ -f "$base_dir/$file" ]; then cp "$base_dir/$file" "$ablation_dir/$file"; else rm -f "$ablation_dir/$file"; fi
    done
    "$recipe/run.sh" --tag "${tag}_$name" --stage round0 --stop_stage rounds --rounds "$rounds" \
        --set "guards.stop_early=false $(get_ablation_overrides "$name")" > /dev/null
    compare_options+=(--compare "$name=$ablation_dir/round$rounds")
done

ln -sfn "$tag" "$recipe/exp/latest"
istp eval --exp-dir "$base_dir" --reference "round $rounds" ${compare_options[@]+"${compare_options[@]}"}
