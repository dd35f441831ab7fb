#!/usr/bin/env bash
# Runs a command, as root, with a one-node Slurm on loopback. Jobs in the partition `high` pre-empt
# those in `low`. It needs Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
trap 'scancel --me || true; kill $(jobs -p); wait; rm -rf "$state"' EXIT

mungekey --create --keyfile="$state/key"
munged --foreground --force --key-file="$state/key" --socket="$state/munge" \
    --pid-file="$state/munge.pid" --seed-file="$state/seed" 2> "$state/munge.log" &

export SLURM_CONF=$state/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=qdeck
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$state/munge
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
CONF
until [ -S "$state/munge" ]; do sleep 0.1; done
slurmctld -D 2> "$state/controller.log" &
slurmd -D 2> "$state/node.log" &
timeout 60 sh -c 'until sinfo --noheader 2> /dev/null | grep -q idle; do sleep 0.5; done' ||
    { tail "$state"/*.log; exit 1; }
QDECK_TEST_SLURM=1 "$@"
