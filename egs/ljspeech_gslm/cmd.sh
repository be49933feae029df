# shellcheck shell=bash disable=SC2034  # run.sh reads $cmd.
# The job launcher, called as: $cmd [--gpu N] [JOB=1:N] LOG COMMAND..., from the recipe's directory.

# local, slurm, or any launcher command, such as Kaldi's "slurm.pl --config conf/slurm.conf".
backend=${ISTP_BACKEND:-local}

case $backend in
    local) cmd=utils/run_local.py ;;
    slurm) cmd="utils/run_slurm.py --config conf/slurm.conf" ;;
    *) cmd=$backend ;;
esac
