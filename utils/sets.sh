# shellcheck shell=bash disable=SC2154,SC2034  # run.sh sets the options, and stage 1 reads the results.
# Maps --train_set, --valid_set and --test_sets to directories under data/. Lists of sets have one path per line.

# is_preset_set PATH: succeeds if a preset's script writes PATH. Such sets are used in place; others are imported.
is_preset_set() {
    local name
    for name in $presets; do
        [[ $1 == "$recipe/data/${name}_"* && $1 != *$'\n'* ]] && return
    done
    return 1
}

# resolve_set_paths OPTION: replaces the option's list of sets with their absolute paths.
resolve_set_paths() {
    local set_path set_list=${!1} resolved_paths=
    if [ -n "$set_list" ] && [ ! -e "$(get_absolute_path "$set_list")" ]; then
        set_list=$(printf '%s' "$set_list" | xargs printf '%s\n' 2> /dev/null) || die "--$1: unterminated quote in: ${!1}"
    fi
    while IFS= read -r set_path; do
        if [ -z "$set_path" ]; then
            continue
        elif [ -f "$(get_absolute_path "$set_path")/wav.scp" ]; then
            set_path=$(get_absolute_path "$set_path")
        elif [ -f "$recipe/data/${set_path#data/}/wav.scp" ]; then
            set_path=$(get_absolute_path "$recipe/data/${set_path#data/}")
        elif is_preset_set "$recipe/data/${set_path#data/}" && [ -z "$train_set" ]; then
            set_path=$recipe/data/${set_path#data/}
        elif [[ -e $(get_absolute_path "$set_path") || $set_path == *[*?\{]* ]]; then
            # A corpus in another format, or a pattern of shards. Stage 1 validates and converts it.
            set_path=$(get_absolute_path "$set_path")
        else
            die "--$1: '$set_path' does not exist, and $(get_absolute_path "$set_path")/wav.scp is missing." \
                "Give the path of a data directory or a corpus, or the name of a set in $recipe/data."
        fi
        resolved_paths=$resolved_paths$set_path$'\n'
    done <<< "$set_list"
    eval "$1=\${resolved_paths%?}"
}

# get_import_path SETS [VARIANT]: prints the directory that SETS are imported to. The checksum separates different
# sources, and lets experiments on the same source share its features.
get_import_path() {
    local name=${1%%$'\n'*} checksum
    name=$(printf '%s' "${name##*/}" | LC_ALL=C tr -cs 'A-Za-z0-9_-' _)
    checksum=$(printf '%s\n' "$@" | cksum)
    printf '%s/data/%s-%08x\n' "$recipe" "$name" "${checksum%% *}"
}

# get_preset_set_paths NAME...: prints the path of each of the preset's sets.
get_preset_set_paths() {
    local name
    for name in "$@"; do printf '%s\n' "$recipe/data/${preset}_$name"; done
}

# check_hours_option OPTION: rejects a value that is neither empty nor a positive number.
check_hours_option() {
    [[ -z ${!1} || (${!1} =~ ^[0-9]*\.?[0-9]+$ && ${!1} =~ [1-9]) ]] ||
        die "--$1 takes a number above 0, such as 10 or 0.5, not '${!1}'."
}

# resolve_sets VALID_NAMES TEST_NAMES [TRAIN_NAME]: takes the names of the preset's sets, and sets $train_dir, $u2s_dir,
# and the arrays train_sources, split_options, imported_sources, all_sources, leakage_options and set_options.
resolve_sets() {
    local source stem role sources
    # shellcheck disable=SC2086  # Word splitting is intended.
    local valid_sources=${valid_set:-$(get_preset_set_paths $1)} test_sources=${test_sets:-$(get_preset_set_paths $2)}
    local train_list=${train_set:-$(get_preset_set_paths "${3:-train}")} split_roles=
    if [ -n "$train_set" ]; then
        valid_sources=$valid_set test_sources=$test_sets
        [ -n "$valid_set" ] || split_roles=valid
        [ -n "$test_sets" ] || split_roles="$split_roles test"
    fi
    check_hours_option train_hours

    stem=$(get_import_path "$train_list" "$split_roles")
    if is_preset_set "$train_list" && [ -z "$split_roles" ]; then train_dir=$train_list; else train_dir=${stem}_train; fi
    train_dir=$train_dir${train_hours:+_${train_hours/./p}h}
    train_sources=() split_options=() imported_sources=() leakage_options=() set_options=(--train-set "$train_dir")
    while IFS= read -r source; do train_sources+=("$source"); done <<< "$train_list"
    all_sources=("${train_sources[@]}")

    for role in valid test; do
        sources=${role}_sources
        while IFS= read -r source; do
            [ -z "$source" ] || leakage_options+=(--held-out "$source")
            if [ -z "$source" ]; then
                source=${stem}_$role
                split_options+=("--$role" "$source")
            elif is_preset_set "$source"; then
                all_sources+=("$source")
            else
                all_sources+=("$source")
                imported_sources+=("$source")
                source=$(get_import_path "$source")
            fi
            set_options+=("--$role-set" "$source")
        done <<< "${!sources}"
    done

    u2s_dir=${u2s_set:-${default_u2s_set:-}}
    [[ $u2s_dir != *$'\n'* ]] || die "--u2s_set takes one directory. Join several with local/import_set.py."
    if [ -n "$u2s_dir" ]; then
        all_sources+=("$u2s_dir")
        [ ${#leakage_options[@]} = 0 ] || leakage_options+=("$u2s_dir")
        if ! is_preset_set "$u2s_dir"; then
            imported_sources+=("$u2s_dir")
            u2s_dir=$(get_import_path "$u2s_dir")
        fi
        set_options+=(--u2s-set "$u2s_dir")
    fi
}

# Resolves the sets of the `mini` preset, and sets the array commonvoice_options for local/mini.py.
resolve_mini_sets() {
    local train_name=train valid_names="valid valid_arctic" test_names="test test_arctic test_vctk"
    commonvoice_options=()
    check_hours_option commonvoice_hours
    [[ $commonvoice_speaker_clips =~ ^([1-9][0-9]*)?$ ]] ||
        die "--commonvoice_speaker_clips takes an integer, 1 or more, not '$commonvoice_speaker_clips'."
    [ -n "$train_set" ] || pin_optional_corpora COMMONVOICE_ZH VOICEBANK

    if [ -n "$COMMONVOICE_ZH" ]; then
        # Other limits give another directory, so that no experiment rewrites the training set of another.
        train_name=train_cv${commonvoice_hours:+_max${commonvoice_hours/./p}h}
        train_name=$train_name${commonvoice_speaker_clips:+_max${commonvoice_speaker_clips}clips}
        commonvoice_options=(--train-name "$train_name" ${commonvoice_hours:+--commonvoice-hours "$commonvoice_hours"}
            ${commonvoice_speaker_clips:+--commonvoice-speaker-clips "$commonvoice_speaker_clips"})
        valid_names="$valid_names valid_commonvoice"
        test_names="$test_names test_commonvoice"
    elif [ -z "$train_set" ] && [ -n "$commonvoice_hours$commonvoice_speaker_clips" ]; then
        die "--commonvoice_hours and --commonvoice_speaker_clips need the corpus. Set COMMONVOICE_ZH in db.sh."
    elif [ -z "$train_set" ] && is_stage_selected 1 && ! has_stored_config; then
        log_info "COMMONVOICE_ZH is not set, so the only Mandarin training speech is AISHELL's. Set it in db.sh."
    fi
    if [ -n "$VOICEBANK" ]; then
        valid_names="$valid_names valid_voicebank valid_voicebank_noise"
        test_names="$test_names test_voicebank test_voicebank_noise"
    fi
    resolve_sets "$valid_names" "$test_names" "$train_name"
}

# Adds the study's single-speaker train, valid and test sets. A --voice_set is split into ${voice_stem}_ROLE.
resolve_voice_sets() {
    local role
    [[ $voice_set != *$'\n'* ]] || die "--voice_set takes one directory, of one speaker."
    voice_stem=$(get_preset_set_paths voice)
    [ -z "$voice_set" ] || { voice_stem=$(get_import_path "$voice_set" voice) && all_sources+=("$voice_set"); }
    for role in train valid test; do
        set_options+=(--voice-set "${voice_stem}_$role")
        [ -n "$voice_set" ] || all_sources+=("${voice_stem}_$role")
    done
}

# is_parquet_corpus PATH: succeeds if PATH is a Parquet file, a pattern of them, or a corpus directory that has one.
is_parquet_corpus() {
    [[ $1 == *.parquet || (-d $1 && ! -f $1/wav.scp && -n $(find "$1/" -name '*.parquet' -print -quit)) ]]
}

import_set() { run_in_caller_dir run_command python3 "$recipe/local/import_set.py" "$@" ${channel:+--channel "$channel"}; }

# Validates the resolved sets, and imports or splits those that do not belong to the preset.
import_sets() {
    local source lexicon=
    channel=
    $dry_run || lexicon=$(get_config_value data.lexicon)
    $dry_run || channel=$(get_config_value audio.channel | tr -cd 0-9)

    # The sources are validated, not their copies, so that a message names the file to fix.
    for source in "${all_sources[@]}"; do
        if ! $dry_run && is_parquet_corpus "$source"; then install_extra parquet; fi
        run_in_caller_dir run_command istp validate "$source" ${channel:+--channel "$channel"} \
            ${lexicon:+--lexicon "$lexicon"}
    done

    # Checked before the import, whose audio shards no longer show which recording a segment came from.
    if [ ${#leakage_options[@]} -gt 0 ]; then
        run_in_caller_dir run_command python3 "$recipe/local/check_leakage.py" "${train_sources[@]}" \
            "${leakage_options[@]}" ${channel:+--channel "$channel"}
    fi

    if [ "$train_dir" != "${train_sources[0]}" ]; then
        import_set "${train_sources[@]}" "$train_dir" ${split_options[@]+"${split_options[@]}"} \
            ${train_hours:+--hours "$train_hours"}
    fi
    for source in ${imported_sources[@]+"${imported_sources[@]}"}; do
        import_set "$source" "$(get_import_path "$source")"
    done
}
