# shellcheck shell=bash disable=SC2154,SC2034  # run.sh sets the options, and reads the results.
# The experiment's directory, its config, and the options stored in options.sh between runs.

# Checks $preset, $config and $tag, and sets $exp_dir.
resolve_experiment() {
    if [[ " $presets " != *" $preset "* ]]; then
        # shellcheck disable=SC2086  # Word splitting is intended.
        die "unknown preset '$preset'. Did you mean $(find_closest_match "$preset" $presets)? The presets are: $presets."
    fi
    if [ -n "$config" ]; then
        config=$(get_absolute_path "$config")
        [ -f "$config" ] || die "--config: the file $config does not exist."
    fi
    tag=${tag:-$preset}
    case $tag in
        */* | .* | -* | latest)
            die "--tag '$tag' is not a valid directory name." \
                "It must not be 'latest', contain '/', or start with '.' or '-'." ;;
    esac
    exp_dir=$recipe/exp/$tag
}

# split_overrides TEXT: prints the last override of each key, one per line: 'a=1 b=[2, 3] a=4' gives b=[2, 3] and a=4.
split_overrides() {
    printf '%s\n' "$1" | awk '
        { for (i = 1; i <= NF; i++)
            if ($i ~ /^[A-Za-z_][A-Za-z0-9_.-]*=/ || !n) {
                # A separate statement: gawk and mawk evaluate the two sides of an assignment in different orders.
                n++
                line[n] = key[n] = $i; sub(/=.*/, "", key[n]); last[key[n]] = n
            } else line[n] = line[n] " " $i }
        END { for (i = 1; i <= n; i++) if (last[key[i]] == i) print line[i] }'
}

# With --tag, or without stage 1, restores the options that were not given from the experiment's previous run.
restore_options() {
    local name stored_value restored_options=
    if ! is_option_given tag && is_stage_selected 1; then
        return
    fi
    if [ ! -f "$exp_dir/options.sh" ]; then
        if is_stage_selected 1 || $dry_run || is_option_given preset || is_option_given train_set; then
            return
        fi
        die "no experiment to resume: $exp_dir has no options.sh. Select one with --tag, or start from --stage 1."
    fi
    # shellcheck source=/dev/null
    . "$exp_dir/options.sh"
    for name in $stored_options; do
        stored_value=$(get_stored_option "$name") || true
        if [ -z "$stored_value" ] || [ "$stored_value" = "${!name}" ]; then
            continue
        elif ! is_option_given "$name"; then
            eval "$name=\$stored_value"
        elif [ "$name" = set ] && [ -n "$set" ]; then
            set="$stored_value $set"
        else
            continue
        fi
        restored_options="$restored_options --$name $(quote_arguments "${stored_value//$'\n'/ }")"
    done
    for name in $corpus_variables; do
        eval "$name=\${$name:-\${earlier_$name:-}}"
    done
    if ! is_option_given train_set && ! is_option_given valid_set && ! is_option_given test_sets; then
        caller_dir=${earlier_caller_dir:-$caller_dir}
    fi
    [ -z "$restored_options" ] || log_info "Resuming exp/$tag with its stored options:$restored_options"
}

# get_stored_option NAME: prints an option's value in the experiment's previous run. Fails if none was stored.
get_stored_option() {
    [ -f "$exp_dir/options.sh" ] || return
    (
        # shellcheck source=/dev/null
        . "$exp_dir/options.sh"
        variable=earlier_$1
        [ -n "${!variable+set}" ] && printf '%s\n' "${!variable}"
    )
}

# Succeeds if the experiment has a stored config that was derived from this run's preset and initial model.
has_stored_config() {
    [ -f "$exp_dir/config.yaml" ] && [ "$(get_stored_option preset)" = "$preset" ] &&
        [ "$(get_stored_option init_model)" = "${init_model:-}" ]
}

# pin_optional_corpora VARIABLE...: db.sh is shared, so a corpus that is added there or removed later must not change
# the sets of an experiment that is trained, or that predates the variable.
pin_optional_corpora() {
    local name stored_value
    has_stored_config || return 0
    for name in "$@"; do
        if ! stored_value=$(get_stored_option "$name"); then
            # Not storing the variable keeps the experiment recognizable in later runs.
            corpus_variables=${corpus_variables/$name/}
        elif [ ! -d "$exp_dir/round0" ]; then
            continue
        fi
        if [ -n "$stored_value" ]; then
            eval "$name=\${$name:-\$stored_value}"
        elif [ -n "${!name}" ]; then
            log_info "exp/$tag was created without $name and keeps its sets. To use $name, give a new --tag."
            eval "$name="
        fi
    done
}

# The variable names in options.sh, earlier_NAME, are a stored format.
save_options() {
    local name
    for name in $stored_options $corpus_variables caller_dir preset_checksum; do
        printf 'earlier_%s=%s\n' "$name" "$(quote_arguments "${!name}")"
    done > "$exp_dir/.options.$$"
    mv -f "$exp_dir/.options.$$" "$exp_dir/options.sh"
}

# run_in_caller_dir COMMAND...: relative paths in wav.scp and in --set are relative to the caller's working directory.
run_in_caller_dir() {
    cd "$caller_dir" 2> /dev/null || true
    "$@"
    cd "$recipe" || exit
}

# is_bundled_config FILE: succeeds if FILE is one of the released --config overlays that experiments keep a copy of.
is_bundled_config() {
    local name
    for name in bart paper rich; do
        [ ! "$1" -ef "$recipe/conf/$name.yaml" ] || return 0
    done
    return 1
}

# Sets the array config_files, and $preset_checksum. A new release may change any file in conf/, so an experiment reads
# its preset, and a bundled --config, only in the first run that names them.
select_config_files() {
    local stored_checksum preset_config=$recipe/conf/$config_prefix$preset.yaml
    preset_checksum=$(cksum < "$preset_config")
    config_files=("$preset_config" ${config:+"$config"})
    has_stored_config || return 0

    config_files[0]=$exp_dir/config.yaml
    stored_checksum=$(get_stored_option preset_checksum) || true
    [ "$stored_checksum" = "$preset_checksum" ] ||
        log_info "exp/$tag keeps its stored config. To use the current conf/${preset_config##*/}, give a new --tag."
    preset_checksum=$stored_checksum
    if is_bundled_config "$config" && [ "$config" -ef "$(get_stored_option config)" ]; then
        config_files[1]=$exp_dir/bundled_config.yaml
        cmp -s "$config" "${config_files[1]}" ||
            log_info "exp/$tag keeps its stored settings of ${config##*/}. To use the current file, give a new --tag."
        [ -f "${config_files[1]}" ] || unset 'config_files[1]'
    fi
}

# Makes $init_model absolute if it is a directory. A bundled model's name, or a hub name, is unchanged.
resolve_init_model() {
    if [ -n "$init_model" ] && [ -d "$(get_absolute_path "$init_model")" ]; then
        init_model=$(get_absolute_path "$init_model")
    fi
}

# configure_experiment OVERRIDES ARGUMENT...: writes the config and links exp/latest. OVERRIDES are appended to --set.
configure_experiment() {
    local override config_file
    set=$(split_overrides "$set $1")
    shift
    select_config_files
    config_arguments=()
    for config_file in "${config_files[@]}"; do config_arguments+=(--config "$config_file"); done
    [ -z "${init_model:-}" ] || config_arguments+=("init_model=$init_model")
    while IFS= read -r override; do
        [ -z "$override" ] || config_arguments+=("$override")
    done <<< "$set"
    run_in_caller_dir run_command istp configure --exp-dir "$exp_dir" --dump-dir "$recipe/dump" "$@" "${config_arguments[@]}"
    if ! $dry_run; then
        if is_bundled_config "${config_files[1]:-}"; then cp "$config" "$exp_dir/bundled_config.yaml"; fi
        save_options
        ln -sfn "$tag" "$recipe/exp/latest"
    fi
}

# estimate_disk PRESET_HOURS [OPTION]: in a dry run, prints each stage's disk usage. It installs nothing.
estimate_disk() {
    local python source size_options=(--hours "${train_hours:-$1}")
    $dry_run || return 0
    if [ -n "$train_set" ] && [ -z "$train_hours" ]; then
        size_options=()
        for source in "${all_sources[@]}"; do size_options+=(--data "$source"); done
        # resolve_sets appended --u2s_set last. It stores no features.
        [ -z "${u2s_set:-}" ] || size_options=("${size_options[@]:0:${#size_options[@]}-2}")
    fi
    if [ -f "${u2s_set:-}/wav.scp" ]; then
        size_options+=(--u2s-data "$u2s_set")
    elif [ -n "${default_u2s_set:-}" ]; then
        # Emilia's English and Mandarin have 96,700 hours.
        size_options+=(--u2s-hours "$([ "$emilia_hours" = inf ] && echo 96700 || echo "$emilia_hours")")
    fi
    if python=$("$recipe/utils/setup.sh" --find); then
        run_in_caller_dir "${python%/*}/istp" estimate-disk "${size_options[@]}" ${2:+"$2"} "${config_arguments[@]}" >&2
    else
        log_info "Once istp is installed, a dry run also estimates each stage's disk usage."
    fi
}

get_config_value() { istp configure --exp-dir "$exp_dir" --get "$1"; }

# format_yaml_list TEXT: prints '20 40' or '20, 40' as [20,40].
format_yaml_list() { printf '[%s]\n' "$(printf '%s' "$1" | tr -s ', []' '\n' | grep . | paste -s -d , -)"; }

# Sets $rounds.
resolve_rounds() {
    if $dry_run; then
        # A dry run writes no config.yaml, so the value is parsed from the inputs.
        rounds=$({
            cat "${config_files[0]}" && echo
            [ -z "$init_model" ] || has_stored_config || echo rounds=1
            cat /dev/null "${config_files[@]:1}" && echo && echo "$set"
        } | sed -n 's/^rounds[:=] *\([0-9]*\).*/\1/p' | tail -n 1)
        rounds=${rounds:-4}
    else
        rounds=$(get_config_value rounds)
    fi
}

# should_stop_after_round ROUND: succeeds if guards.stop_early is set and ROUND did not improve on validation.
should_stop_after_round() {
    if $dry_run || [ "$1" -ge "$rounds" ] || [ "$(get_config_value guards.stop_early)" != true ]; then
        return 1
    fi
    # The job trains the probe. The second call only reads the cached scores.
    run_gpu_job istp best-round --round "$1" --json || exit
    istp best-round --round "$1" --json --exp-dir "$exp_dir" 2> /dev/null | grep -q '"stop": true' || return 1
    log_info "Stopping early: round $1 did not improve on validation (guards.stop_early=true)."
}

# Parses $compare, 'a=x b=scp:y', into the array compare_options, with absolute paths.
resolve_compare_options() {
    local entry table specifier_prefix
    compare_options=()
    while IFS= read -r entry; do
        [ -n "$entry" ] || continue
        [[ $entry == ?*=?* ]] || die "--compare takes NAME=TABLE, such as hubert=scp:units.scp, not '$entry'."
        table=${entry#*=} specifier_prefix=
        if [[ $table =~ ^mini-en-zh(-fast)?$ && ! -d $table ]]; then
            compare_options+=(--compare "$entry")
            continue
        fi
        if [[ $table =~ ^(ark|scp)[a-z,]*: ]]; then
            specifier_prefix=${BASH_REMATCH[0]}
        fi
        table=$(get_absolute_path "${table#"$specifier_prefix"}")
        [ -e "$table" ] || die "--compare $entry: $table does not exist."
        compare_options+=(--compare "${entry%%=*}=$specifier_prefix$table")
    done <<< "$(printf '%s\n' "$compare" | sed -E $'s| +([^ =/]+=)|\\\n\\1|g')"
}

# Sets $u2s_rounds: the rounds for which a de-tokenizer is trained.
resolve_u2s_rounds() {
    u2s_rounds="0 best"
    $dry_run || u2s_rounds=$(istp best-round --spoken --exp-dir "$exp_dir")
}
