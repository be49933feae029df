#!/usr/bin/env bash
# shellcheck disable=SC2034  # The files sourced below read these variables.
set -euo pipefail

usage="Usage: run.sh [--option value]...
Trains a speech tokenizer iteratively, evaluates it, and trains a de-tokenizer that synthesizes speech from its units.

  --preset NAME        demo (synthetic speech, the default), mini or full
  --tag NAME           the experiment, in exp/NAME; by default the preset's name
  --stage N            the first stage, by number or name: 1 data, 2 phones, 3 features, 4 round0, 5 rounds,
                       6 eval, 7 u2s, 8 synthesis, 9 generation, 10 pack
  --stop_stage N       the last stage: 6, or 10 for a run that starts after 6
  --skip_stages 'N...' stages to skip

  --train_set 'DIR...' train on these data directories or corpora only
  --valid_set 'DIR...' validation sets; by default the preset's, or split off --train_set
  --test_sets 'DIR...' test sets; the same default
  --u2s_set DIR        train the de-tokenizers on this directory; by default the training set
  --train_hours N      train on a random N hours, for a pilot run
  --commonvoice_hours N
                       mini: train on at most N hours of Common Voice (7)
  --commonvoice_speaker_clips N
                       mini: train on at most N clips of each Common Voice speaker (100)
  --emilia_hours N     full: train the de-tokenizers on at most N hours of Emilia (5000), or inf for all

  --init_model MODEL   adapt a model, keeping its unit ids: a bundled name such as mini-en-zh, a hub name or a directory
  --rounds N           rounds after round 0; by default the config's, or 1 with --init_model
  --config FILE        YAML that overrides conf/PRESET.yaml
  --set 'KEY=VALUE...' config values that override both
  --compare NAME=TABLE another tokenizer's unit table, or an istp model directory, for stage 6's report; repeatable

  --nj N               jobs for each sharded step (1); they share the cores"

preset=demo tag='' stage=1 stop_stage='' skip_stages=''
train_set='' valid_set='' test_sets='' u2s_set='' train_hours=''
commonvoice_hours='' commonvoice_speaker_clips='' emilia_hours=5000
init_model='' rounds='' config='' set='' compare=''
nj=1

presets="demo mini full" config_prefix=''
data_options="train_set valid_set test_sets u2s_set"
stored_options="preset $data_options train_hours commonvoice_hours commonvoice_speaker_clips init_model config set"
stored_options="$stored_options emilia_hours"
options="$stored_options tag stage stop_stage skip_stages rounds compare nj"
repeatable_options="set compare"
corpus_variables="LIBRISPEECH AISHELL AISHELL2 COMMONVOICE_ZH ARCTIC VCTK VOICEBANK EMILIA"

recipe=$(CDPATH='' cd -P -- "$(dirname -- "$0")" && pwd)
. "$recipe/utils/recipe.sh"

resolve_compare_options
resolve_init_model
if [ -z "$stop_stage" ]; then
    first_stage=$(get_stage_number stage "$stage")
    if [ "$first_stage" -le 6 ]; then stop_stage=6; else stop_stage=10; fi
fi
open_experiment

if { is_option_given commonvoice_hours || is_option_given commonvoice_speaker_clips; } &&
    [[ $preset != mini || -n $train_set ]]; then
    die "--commonvoice_hours and --commonvoice_speaker_clips apply only to --preset mini without --train_set."
fi
[[ $emilia_hours == inf || ($emilia_hours =~ ^[0-9]*\.?[0-9]+$ && $emilia_hours =~ [1-9]) ]] ||
    die "--emilia_hours takes a number above 0, or inf, not '$emilia_hours'."
default_u2s_set=
case $preset in
    demo) resolve_sets valid test ;;
    mini) resolve_mini_sets ;;
    full)
        optional_tests="${ARCTIC:+test_arctic} ${VCTK:+test_vctk}"
        [ ! -d "$AISHELL2/iOS/test" ] || optional_tests="test_aishell2 $optional_tests"
        [ -z "$EMILIA" ] || [ -n "$train_set" ] || default_u2s_set=$(get_preset_set_paths emilia)
        resolve_sets valid "test_clean test_other test_aishell $optional_tests"
        ;;
esac

extras=
if [ "$preset" = demo ] && [ -z "$train_set" ] && is_stage_selected 1; then
    extras=demo
fi
$dry_run || . "$recipe/path.sh"

configure_experiment "${rounds:+rounds=$rounds}" "${set_options[@]}"
resolve_rounds
install_synthesis_extras
case $preset in demo) preset_hours=0.6 ;; mini) preset_hours=16 ;; full) preset_hours=1160 ;; esac
estimate_disk "$preset_hours"
handle_download_only "encoder 3 4 5 6 7 8 10" "vocoder 8 9" "scorers 9"
run_stages

best_round=
if ! $dry_run && { is_stage_selected 5 || is_stage_selected 6; }; then
    if is_stage_selected 6; then
        best_round=$(istp best-round --exp-dir "$exp_dir") || exit 1
    else
        log_info "No round has been validated. Stage 6 scores the rounds and selects the best."
    fi
    echo
    if [ -e "$train_dir/synthetic" ]; then
        echo "This tokenizer was trained on synthetic speech. For real speech, use --preset mini or --train_set."
    fi
    echo "Tokenize an audio file:"
    echo "    $(quote_arguments "$(command -v istp)" extract --model "$exp_dir/round${best_round:-$rounds}/s2u" \
        your.wav ark,t:-)"
fi
if ! $dry_run && is_stage_selected 10; then
    echo
    echo "Packed model: $exp_dir/packed"
fi
if ! $dry_run && [ -n "${u2s_rounds:-}" ]; then
    echo
    echo "Synthesize speech in the voice of a reference recording:"
    echo "    $(quote_arguments "$(command -v istp)" synthesize --exp-dir "$exp_dir" --round "${u2s_rounds##* }" \
        --text "Hello there." --reference your.wav out.wav)"
fi
