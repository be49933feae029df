#!/usr/bin/env bash
# shellcheck disable=SC2034  # The files sourced below read these variables.
set -euo pipefail

usage="Usage: run.sh [--option value]...
Searches a grid of unit widths N and vocabulary sizes K for the lowest bitrate with good resynthesis and continuation.

  --preset NAME        demo (synthetic speech, the default), mini or full
  --tag NAME           the experiment, in exp/NAME; by default the preset's name
  --stage N            the first stage, by number or name: 1 data, 2 features, 3 kmeans, 4 units, 5 voices,
                       6 resynthesis, 7 ulm, 8 continuation, 9 judging, 10 report
  --stop_stage N       the last stage
  --skip_stages 'N...' stages to skip

  --widths 'N...'      the grid's widths in ms; by default the config's
  --clusters 'K...'    its vocabulary sizes
  --istp DIR           a trained round's directory, evaluated beside the grid
  --config FILE        YAML that overrides conf/gslm_PRESET.yaml
  --set 'KEY=VALUE...' config values that override both

  --train_set 'DIR...' train k-means and the language models on these Kaldi data directories only
  --voice_set DIR      single-speaker data for the TTS models; required with --train_set
  --valid_set 'DIR...' validation sets; by default the preset's, or split off --train_set
  --test_sets 'DIR...' test sets; the same default
  --train_hours N      train on a random N hours, for a pilot run

  --nj N               jobs, over which the grid's settings are sharded; 2, or 1 with a GPU"

preset=demo tag='' stage=1 stop_stage=report skip_stages=''
train_set='' voice_set='' valid_set='' test_sets='' train_hours=''
widths='' clusters='' istp='' config='' set=''
nj=2

presets="demo mini full" config_prefix=gslm_
data_options="train_set voice_set valid_set test_sets"
stored_options="preset $data_options train_hours config set"
options="$stored_options tag stage stop_stage skip_stages widths clusters istp nj"
repeatable_options="set"
corpus_variables="LIBRISPEECH LJSPEECH ARCTIC"

recipe=$(CDPATH='' cd -P -- "$(dirname -- "$0")" && pwd)
. "$recipe/utils/recipe.sh"

study_overrides=
[ -z "$widths" ] || study_overrides="study.widths_ms=$(format_yaml_list "$widths")"
[ -z "$clusters" ] || study_overrides="$study_overrides study.clusters=$(format_yaml_list "$clusters")"
if [ -n "$istp" ]; then
    [ -d "$(get_absolute_path "$istp")" ] ||
        die "--istp: $istp is not a directory. Give a round's directory, such as exp/mini/round4."
    study_overrides="$study_overrides study.tokenizers=istp=$(get_absolute_path "$istp")"
fi
open_experiment
is_option_given nj || [ "$ngpu" = 0 ] || nj=1
[ -z "$train_set" ] || [ -n "$voice_set" ] ||
    die "--train_set needs --voice_set: a single-speaker data directory for the TTS models."

case $preset in
    demo | full) resolve_sets valid test ;;
    mini) resolve_sets valid "test ljspeech" ;;
esac
resolve_voice_sets
[ "$preset" != full ] || [ -n "$train_set" ] || set_options+=(--kmeans-set "$(get_preset_set_paths kmeans)")

extras=
if [ "$preset" = demo ] && [ -z "$train_set" ] && is_stage_selected 1; then
    extras=demo
fi
$dry_run || . "$recipe/path.sh"

configure_experiment "$study_overrides" "${set_options[@]}"
install_study_extras
case $preset in demo) preset_hours=0.6 ;; mini) preset_hours=9 ;; full) preset_hours=1000 ;; esac
estimate_disk "$preset_hours" --study
handle_download_only "encoder 2 4 5 6 8" "vocoder 6 8" "scorers 6 8" "text-models 8 9"
run_stages
