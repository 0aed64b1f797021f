#!/usr/bin/env bash
# Submit a sweep to a real Slurm, and see it checkpoint, requeue, be stopped and finish.
# Needs root and Debian's slurm-wlm, munge and iproute2; takes about five minutes.
#   tests/sweeper/cluster/real_slurm.sh [NODES]
# Slurm listens on every interface, so all of it runs in namespaces that have loopback only.
set -euo pipefail
if [ -z "${CONFINED:-}" ]; then
    CONFINED=1 exec unshare --net --uts --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
ip link set lo up
hostname testhost
# getaddrinfo, as Slurm calls it, finds nothing unless there is an address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

nodes=${1:-1}
tests=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
chmod 755 "$work"
# Several Ray nodes need another address than 127.0.0.1. They also ask the kernel for its default
# route, of which there is none in here.
printf '127.0.0.1 localhost\n127.0.0.2 testhost\n' > "$work/hosts"
mount --bind "$work/hosts" /etc/hosts
export PATH="$tests/../.venv/bin:$PATH" SLURM_CONF=$work/slurm.conf SWEEPER_CACHE_DIR=$work/cache
trap '[ $? = 0 ] && rm -rf "$work" || tail -n 30 "$work"/*.log "$work"/project/*/slurm.log' EXIT

cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=testhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd-%n.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=n[1-$nodes] NodeHostname=testhost NodeAddr=127.0.0.1 Port=[17001-1700$nodes] CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
mungekey --create --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munged.pid" --log-file "$work/munged.log" --seed-file "$work/munged.seed"
slurmctld
for node in $(seq "$nodes"); do slurmd -N "n$node"; done

await() {
    for _ in $(seq 300); do eval "$1" && return; sleep 1; done
    echo "waited in vain for: $1"
    return 1
}
await "[ \"\$(sinfo --noheader --Node --states=idle | wc -l)\" = $nodes ]"

mkdir "$work/project"
cd "$work/project"
cp "$tests/toys.py" .
cat > model.py <<'PY'
import os, time, toys

class Walk(toys.Walk):
    def step(self):
        time.sleep(0 if os.path.exists("hurry") else 0.5)
        return super().step()
PY
echo '{trainable: "model.py:Walk", params: {length: 2000, trace: trace}, seeds: 4}' > spec.yaml
out="$PWD/100% 'odd' \$name"
submit() {
    sweeper submit spec.yaml --out "$out" --slurm --time 3m --nodes "$nodes" --cpus-per-node 2 --memory-per-node 4
}

job=$(submit)
await 'sweeper logs "$out" | grep -q "Out of time"'
await "squeue --noheader --jobs $job --format %T | grep -q PENDING"
sweeper status "$out" --json | grep -q '"state": "queued"'
before=$(wc -l < trace)
# Slurm holds a requeued job for two minutes.
await "scontrol update JobId=$job StartTime=now 2>/dev/null; [ \$(wc -l < trace) -gt $((before + 10)) ]"
sweeper stop "$out"
[ -z "$(squeue --noheader)" ]

touch hurry
submit
sweeper logs "$out" --follow
sweeper status "$out" --json | grep -q '"completed": 4'
[ "$(wc -l < trace)" = 8000 ] # no step was taken twice
sweeper run spec.yaml --out local --in-process
PYTHONPATH="$tests/.." python -c \
    'import sys; from tests.support import assert_same_numbers as same; same(*sys.argv[1:])' "$out" local
echo "Slurm $(sinfo --version | cut -d' ' -f2), $nodes node(s): passed"
