#!/usr/bin/env bash
# Prepare the Kaldi data directories under data/, and validate them.
# shellcheck disable=SC2154  # run.sh sets the variables.
[ "${BASH_SOURCE[0]}" != "$0" ] || exec "$(dirname -- "$0")/../run.sh" "$@" --stage 1 --stop_stage 1

if [ -z "$train_set" ]; then
    case $preset in
        demo) run_command python3 local/demo.py data ;;
        mini) run_command python3 local/mini.py data --librispeech "$LIBRISPEECH" --aishell "$AISHELL" \
            --arctic "$ARCTIC" --vctk "$VCTK" --commonvoice "$COMMONVOICE_ZH" --voicebank "$VOICEBANK" \
            ${commonvoice_options[@]+"${commonvoice_options[@]}"} ;;
        full) run_command python3 local/full.py data --librispeech "$LIBRISPEECH" --aishell "$AISHELL" \
            --aishell2 "$AISHELL2" --arctic "$ARCTIC" --vctk "$VCTK" --downloads downloads \
            ${EMILIA:+--emilia "$EMILIA" --emilia-hours "$emilia_hours"} ;;
    esac
fi
import_sets
# The minimum applies to training from scratch on real speech.
if [ -z "$init_model" ] && [ ! -e "$train_dir/synthetic" ]; then
    run_in_caller_dir run_command python3 "$recipe/local/check_hours.py" "$train_dir" ${channel:+--channel "$channel"}
fi
