# shellcheck shell=bash disable=SC2154,SC2034  # run.sh sets the recipe's options.
# Sourced by every run.sh: parses the options, and loads the helper functions, db.sh and cmd.sh.

usage="$usage
  --ngpu N             GPUs per node for training, or 0 for CPU only; by default 1 if this machine has a GPU
  --num_nodes N        nodes for training (1), under Slurm
  --max_retries N      times that a pre-empted or timed-out Slurm job is resubmitted (3)
  --download_only true download what the selected stages need, for offline nodes, and exit
  --dry_run true       print the commands and each stage's disk usage, and write nothing

With --tag, or from a later stage, a run restores the experiment's stored preset, sets and config options.
An experiment keeps its stored config when conf/ changes; only the options that you give change it.
db.sh sets the corpus paths, and cmd.sh the job launcher."
options="$options ngpu num_nodes max_retries download_only dry_run"
ngpu=auto num_nodes=1 max_retries=3 download_only=false dry_run=false

. "$recipe/utils/parse_options.sh"
. "$recipe/utils/stages.sh"
. "$recipe/utils/jobs.sh"
. "$recipe/utils/experiment.sh"
. "$recipe/utils/extras.sh"
. "$recipe/utils/sets.sh"
# shellcheck source=/dev/null
. "$recipe/db.sh"
# shellcheck source=/dev/null
. "$recipe/cmd.sh"

# Validates the options, restores the experiment's stored ones, and changes to the recipe's directory.
open_experiment() {
    local name
    # Relative paths start at the caller's directory, so they are made absolute first.
    caller_dir=$PWD
    for name in $corpus_variables; do
        # A db.sh that an upgrade kept may not define a newer corpus's variable.
        eval "$name=\${$name:-}"
        [ -z "${!name}" ] || eval "$name=\$(get_absolute_path \"\$$name\")"
    done
    for name in $data_options; do
        resolve_set_paths "$name"
    done
    resolve_stages
    resolve_resources
    resolve_experiment
    check_launcher_paths
    restore_options
    cd "$recipe" || exit
}
