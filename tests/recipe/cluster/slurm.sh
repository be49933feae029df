#!/usr/bin/env bash
# Usage: slurm.sh DIR
# Runs a real Slurm from the new directory DIR until it is stopped: two nodes, both this machine, with a private munge key.
# Use it with SLURM_CONF=DIR/slurm.conf, once DIR/ready exists. It needs Debian's slurm-wlm and munge.
set -euo pipefail

mkdir -p "$1/state"
cluster_dir=$(cd "$1" && pwd)
export SLURM_CONF=$cluster_dir/slurm.conf PATH=$PATH:/usr/sbin
find_free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }
host=$(hostname -s)

cat > "$SLURM_CONF" << END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$(find_free_port)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$cluster_dir/munge.socket
StateSaveLocation=$cluster_dir/state
SlurmdSpoolDir=$cluster_dir/spool-%n
SlurmctldPidFile=$cluster_dir/controller.pid
SlurmdPidFile=$cluster_dir/%n.pid
SlurmctldLogFile=$cluster_dir/controller.log
SlurmdLogFile=$cluster_dir/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=a NodeHostname=$host NodeAddr=127.0.0.1 Port=$(find_free_port) CPUs=2 RealMemory=20000
NodeName=b NodeHostname=$host NodeAddr=127.0.0.1 Port=$(find_free_port) CPUs=2 RealMemory=20000
PartitionName=normal Nodes=a,b Default=YES PriorityTier=1
PartitionName=grace Nodes=a,b PriorityTier=1 PreemptMode=CANCEL GraceTime=60
PartitionName=hidden Nodes=a,b PriorityTier=1 Hidden=YES
PartitionName=urgent Nodes=a,b PriorityTier=2
END

stop_cluster() {
    # Every user's jobs on this cluster, since the tests also submit as an unprivileged user.
    timeout 5 squeue --all --noheader --format %F 2> /dev/null | xargs -r timeout 5 scancel 2> /dev/null && sleep 1
    jobs -p | xargs kill
    wait
}
trap stop_cluster EXIT
trap exit INT TERM

mungekey --create --keyfile "$cluster_dir/munge.key"
munged --foreground --force --socket "$cluster_dir/munge.socket" --key-file "$cluster_dir/munge.key" \
    --pid-file "$cluster_dir/munge.pid" --seed-file "$cluster_dir/munge.seed" 2> "$cluster_dir/munge.log" &
until [ -S "$cluster_dir/munge.socket" ]; do sleep 0.1; done
slurmctld -D 2> /dev/null &
for node in a b; do slurmd -D -N $node 2> /dev/null & done
until [ "$(sinfo --noheader --partition normal --states idle --format %D 2> /dev/null)" = 2 ]; do sleep 0.2; done
touch "$cluster_dir/ready"
wait
