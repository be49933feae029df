# shellcheck shell=bash disable=SC2154  # run.sh sets the options, and cmd.sh sets $cmd.
# The functions with which stage scripts run commands and launch jobs.

# Checks $nj, $ngpu, $num_nodes, $max_retries and $cmd, and resolves --ngpu auto.
resolve_resources() {
    [[ $nj =~ ^[1-9][0-9]*$ ]] || die "--nj takes a number of jobs, 1 or more, not '$nj'."
    [[ $num_nodes =~ ^[1-9][0-9]*$ ]] || die "--num_nodes takes a number of nodes, 1 or more, not '$num_nodes'."
    [[ $max_retries =~ ^[0-9]+$ ]] || die "--max_retries takes a number, 0 or more, not '$max_retries'."
    [[ $ngpu =~ ^(auto|0|[1-9][0-9]*)$ ]] || die "--ngpu takes a number of GPUs per node, not '$ngpu'."
    export ISTP_MAX_RETRIES=$max_retries
    case $ngpu in
        auto) detect_ngpu ;;
        0) export CUDA_VISIBLE_DEVICES= ;;
    esac
    export ISTP_NGPU=$ngpu
    [ "$num_nodes" = 1 ] || [[ $cmd == *slurm* ]] ||
        die "--num_nodes $num_nodes: training on several nodes requires Slurm. Select it in cmd.sh."
    # By default these export only PATH to a job. They pass -V, which exports the whole environment, to qsub.
    case $cmd in *queue.pl* | *pbs.pl* | *pbspro.pl*) cmd="$cmd -V" ;; esac
}

# Sets $ngpu from this machine's GPUs. On a cluster, a login node without a GPU may have compute nodes with GPUs.
detect_ngpu() {
    if nvidia-smi -L > /dev/null 2>&1; then
        ngpu=1
    elif [[ $cmd == *run_local.py* || $cmd == *run.pl* ]] || $download_only || [ "$stop_stage" -le 1 ]; then
        ngpu=0
    else
        die "--ngpu is required: this machine has no GPU, and ${cmd%% *} may run jobs on others." \
            "Give the number of GPUs on each compute node to train on, or --ngpu 0 to use CPUs."
    fi
}

# Kaldi's launchers pass paths to a shell unquoted.
check_launcher_paths() {
    local shell_characters=$' \t\n!"#$&\'()*;<>?[\\]`{|}'
    [[ $cmd == *.pl* && $exp_dir == *["$shell_characters"]* ]] || return 0
    die "${cmd%% *} does not quote the spaces or shell metacharacters in $exp_dir." \
        "Rename the directory or the tag, or select the local or slurm backend in cmd.sh."
}

running_pid=

terminate_command() {
    if [ -n "$running_pid" ]; then
        kill -TERM "$running_pid" 2> /dev/null || true
        wait "$running_pid" || true
    fi
    log_info "Stopped. The same command resumes the run."
    exit "$1"
}
trap 'terminate_command 129' HUP
trap 'terminate_command 130' INT
trap 'terminate_command 143' TERM

# run_command COMMAND...: runs it on this machine, or prints it in a dry run.
run_command() {
    if $dry_run; then
        quote_arguments "$@"
        return
    fi
    # Bash runs no trap while a command is in the foreground.
    "$@" &
    running_pid=$!
    wait $running_pid || return
    running_pid=
}

# get_log_stem istp COMMAND [--round K]: prints the path of the command's log, without a suffix.
get_log_stem() {
    if [ "${3:-}" = --round ]; then
        printf '%s\n' "$exp_dir/round$4/log/$2"
    elif [ "${3:-}" = --recognizer-only ]; then
        printf '%s\n' "$exp_dir/log/$2-recognizer"
    elif [ "$2" = study ]; then
        printf '%s\n' "$exp_dir/log/$3"
    else
        printf '%s\n' "$exp_dir/log/$2"
    fi
}

# $cmd is left unquoted below, since it may hold launcher options.
# shellcheck disable=SC2086
run_cpu_job() { run_command $cmd "$(get_log_stem "$@").log" "$@" --exp-dir "$exp_dir"; }

# shellcheck disable=SC2086
run_gpu_job() { run_command $cmd --gpu $((ngpu > 0)) "$(get_log_stem "$@").log" "$@" --exp-dir "$exp_dir"; }

is_distributed() { [ "$ngpu" -gt 1 ] || [ "$num_nodes" -gt 1 ]; }

# shellcheck disable=SC2086
run_training_job() {
    local node_options=
    if ! is_distributed; then
        run_gpu_job "$@"
        return
    fi
    [ "$num_nodes" = 1 ] || node_options="--num-nodes $num_nodes"
    run_command $cmd --gpu "$ngpu" $node_options "$(get_log_stem "$@").log" \
        utils/torchrun.sh $((ngpu > 1 ? ngpu : 1)) "$num_nodes" "$@" --exp-dir "$exp_dir"
}

# shellcheck disable=SC2086
run_sharded_job() {
    # A launcher substitutes the index variable in every argument, so its name must occur in none of them.
    local index_name=JOB gpu_wrapper=
    while [[ "$exp_dir $*" == *$index_name* ]]; do index_name=${index_name}_; done
    if [[ $cmd == *run.pl* ]]; then
        # run.pl would let each job use every core.
        local core_count=${OMP_NUM_THREADS:-$(getconf _NPROCESSORS_ONLN)}
        local -x OMP_NUM_THREADS=$((core_count > nj ? core_count / nj : 1))
        # It would also run every job on the first GPU.
        [ "$ngpu" -le 1 ] || gpu_wrapper="utils/select_gpu.sh $index_name $ngpu"
    fi
    run_command $cmd --gpu $((ngpu > 0)) "$index_name=1:$nj" "$(get_log_stem "$@").$index_name.log" \
        $gpu_wrapper "$@" --exp-dir "$exp_dir" --job "$index_name/$nj"
}
