# shellcheck shell=bash disable=SC2154,SC2034  # run.sh sets the options.
# Installs and downloads the dependencies of the vocoder, TTS models and scorers up front, so that none fails after training.

install_extra() { "$recipe/utils/setup.sh" "$@" > /dev/null; }

install_vocoder() { [ "$(get_config_value synthesis.vocoder)" = griffin_lim ] || install_extra vocos; }

install_synthesis_extras() {
    if ! $dry_run && { is_stage_selected 8 || is_stage_selected 9; }; then
        install_vocoder
    fi
    if ! $dry_run && is_stage_selected 9; then
        install_extra scorers
        [[ $(get_config_value generation.asr_zh) != *paraformer* ]] || install_extra paraformer
    fi
}

install_study_extras() {
    if $dry_run || ! { is_stage_selected 5 || is_stage_selected 6 || is_stage_selected 8; }; then
        return
    fi
    if [ "$(get_config_value study.voice.kind)" = u2s ]; then
        install_vocoder
    elif [ -z "${ISTP_ESPNET_PYTHON:-}" ]; then
        ISTP_ESPNET_PYTHON=$("$recipe/utils/setup.sh" --espnet)
        export ISTP_ESPNET_PYTHON
    fi
    if is_stage_selected 6; then
        install_extra scorers
        install_extra distortion || log_info "MCD and log-F0 RMSE will not be measured: their packages need a C++ compiler."
    fi
}

# handle_download_only 'RESOURCE STAGE...'...: with --download_only, runs stage 1, downloads each RESOURCE that a
# selected STAGE uses, and exits.
handle_download_only() {
    local entry stage_index resources=
    $download_only || return 0
    for entry in "$@"; do
        for stage_index in ${entry#* }; do
            ! is_stage_selected "$stage_index" || { resources="$resources ${entry%% *}" && break; }
        done
    done
    stop_stage=1
    run_stages
    # shellcheck disable=SC2086  # Word splitting is intended.
    [ -z "$resources" ] || run_command istp download $resources --exp-dir "$exp_dir"
    log_info "Downloads are complete." \
        "Run again without --download_only, and with HF_HUB_OFFLINE=1 where there is no network."
    exit 0
}
