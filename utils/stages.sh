# shellcheck shell=bash disable=SC2154  # run.sh sets the options.
# Selects and runs the recipe's stages/NN_name.sh.

stage_scripts=("$recipe"/stages/[0-9][0-9]_*.sh)
stage_names=
for script in "${stage_scripts[@]}"; do
    script=${script##*/} && script=${script#*_}
    stage_names="$stage_names ${script%.sh}"
done

# get_stage_number OPTION NUMBER_OR_NAME: prints the stage's number. OPTION is for the error message.
get_stage_number() {
    local name number=0
    if [[ $2 =~ ^[0-9]+$ ]]; then
        echo $((10#$2)) && return
    fi
    for name in $stage_names; do
        number=$((number + 1))
        if [ "$name" = "$2" ]; then
            echo $number && return
        fi
    done
    # shellcheck disable=SC2086  # Word splitting is intended.
    die "--$1: unknown stage '$2'. Did you mean $(find_closest_match "$2" $stage_names)? The stages are:$stage_names."
}

# Converts $stage, $stop_stage and $skip_stages to numbers.
resolve_stages() {
    local skipped_stage skipped_numbers=' '
    stage=$(get_stage_number stage "$stage")
    stop_stage=$(get_stage_number stop_stage "$stop_stage")
    for skipped_stage in ${skip_stages//,/ }; do
        skipped_numbers="$skipped_numbers$(get_stage_number skip_stages "$skipped_stage") "
    done
    skip_stages=$skipped_numbers
    [ "$stage" -le ${#stage_scripts[@]} ] || die "--stage $stage: the last stage is ${#stage_scripts[@]}."
    [ "$stage" -le "$stop_stage" ] || die "--stage $stage comes after --stop_stage $stop_stage: nothing would run."
}

is_stage_selected() { [ "$1" -ge "$stage" ] && [ "$1" -le "$stop_stage" ] && [[ $skip_stages != *" $1 "* ]]; }

run_stages() {
    local stage_name stage_index=0
    for stage_name in $stage_names; do
        stage_index=$((stage_index + 1))
        if is_stage_selected $stage_index; then
            log_info "Stage $stage_index: $stage_name"
            # shellcheck source=/dev/null
            . "${stage_scripts[stage_index - 1]}"
        fi
    done
}
