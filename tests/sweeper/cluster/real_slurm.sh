#!/usr/bin/env bash
# Take a sweep through the mishaps of a real Slurm, and compare it with an undisturbed one.
#   real_slurm.sh 1    one node: the time limit, a requeue and `sweeper stop` (four minutes)
#   real_slurm.sh 2    two nodes: scancel, and the loss of a node (two minutes)
#   real_slurm.sh 3    two nodes and a spare: the loss of the driver's node (three minutes)
#   real_slurm.sh jobs       four small jobs start late; one is cancelled, then the driver's
#   real_slurm.sh killed     the driver's job is killed outright while the only other one is held
#   real_slurm.sh outlast    a run without checkpoints outlasts its job, which is not requeued
#   real_slurm.sh sources    stages, a search and `decide` in small jobs, and the ways to ask for GPUs
# Needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
# Slurm listens on every interface, so each host is a set of namespaces with no way out.
set -euo pipefail
own_host=(unshare --uts --mount --pid --fork --kill-child --mount-proc)
if [ -z "${CONFINED:-}" ]; then
    CONFINED=1 exec "${own_host[@]}" --net bash "$0" "$@"
fi
case=${1:-1}
hosts=${case/[a-z]*/2}
nodes=$((hosts > 1 ? 2 : 1))
tests=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
chmod 755 "$work"
export PATH="$tests/../.venv/bin:$PATH" SLURM_CONF=$work/slurm.conf SWEEPER_CACHE_DIR=$work/cache
export SLURM_EXPORT_ENV=NONE # as `sbatch --export=NONE` and some sites set it
trap '[ $? = 0 ] && rm -rf "$work" || { tail -n 5 "$work"/slurm*.log; tail -n 60 "$work"/project/*/slurm.log; }' EXIT

cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=login(10.77.0.254)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd-%n.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd-%n.log
ProctrackType=proctrack/${PROCTRACK:-linuxproc}
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n[1-$hosts] CPUs=2 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
printf 'Name=gpu File=/dev/%s\n' zero full > "$work/gres.conf" # Any device does for a card.

# Give this host a name. As on Debian, its own name resolves to 127.0.1.1.
become() {
    hostname "$1"
    ip link set lo up
    printf '127.0.0.1 localhost\n10.77.0.254 login\n10.77.0.1 n1\n10.77.0.2 n2\n10.77.0.3 n3\n' |
        sed "s/.* $1\$/127.0.1.1 $1/" > "$work/hosts-$1"
    mount --bind "$work/hosts-$1" /etc/hosts
}
await() {
    for _ in $(seq 1200); do eval "$1" && return; sleep 0.5; done
    echo "waited in vain for: $1"
    return 1
}
export -f become
export work

become login
mount -t tmpfs none /run
ip link add switch up type bridge
ip address add 10.77.0.254/24 dev switch
mungekey --create --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munged.pid" --log-file "$work/munged.log" --seed-file "$work/munged.seed"
slurmctld
for n in $(seq "$hosts"); do
    ip netns add "n$n"
    ip link add "to$n" up master switch type veth peer name eth0 netns "n$n"
    ip -n "n$n" address add "10.77.0.$n/24" dev eth0
    ip -n "n$n" link set eth0 up
    nsenter --net="/run/netns/n$n" "${own_host[@]}" bash -c "become n$n; slurmd; sleep infinity & wait" &
    pids[n]=$!
    disown
done
await "[ \"\$(sinfo --noheader --Node --states=idle | wc -l)\" = $hosts ]"

mkdir "$work/project"
cd "$work/project"
cp "$tests/toys.py" .
cat > model.py <<'PY'
import os, socket, time, toys

ARRAY = "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"
assert "SLURM_PROCID" not in os.environ

class Walk(toys.Walk):
    def step(self):
        time.sleep(0 if toys.outside("hurry").exists() or toys.outside(f"hurry-{self.seed}").exists() else 1)
        toys.outside(f"on-{socket.gethostname()}-{self.seed}").touch()
        toys.note({"trace": "busy"}, int(time.time()), "{}_{}".format(*map(os.getenv, ARRAY)))
        toys.outside(f"job-of-{self.seed}").write_text(os.getenv(ARRAY[0], ""))
        return super().step()
PY
out="$PWD/100% 'odd' \$name"
submit() {
    rm -f on-*
    job=$(sweeper submit spec.yaml --out "$out" --slurm --time "$1" --nodes "$nodes" --cpus-per-node 2 --memory-per-node 4)
}
lose() {
    kill -KILL "${pids[$1]}"
    scontrol update "NodeName=n$1" State=DOWN Reason=lost # as Slurm would after SlurmdTimeout
}
state() { squeue --noheader --jobs "$job" --format %T; }
all_training() { [ "$(find . -name 'on-*' | wc -l)" = $((2 * nodes)) ] || { [ -z "$(state)" ] && exit 1; }; }
no_step_was_taken_twice() { [ -z "$(sort trace | uniq -d)" ] || { sort trace | uniq -d | head; false; }; }
echo '{trainable: "model.py:Walk", params: {length: 500, trace: trace}, seeds: 4, checkpoint_every: 3600}' > spec.yaml

small_jobs() { sweeper submit spec.yaml --out "$out" --slurm --cpus-per-node 1 --memory-per-node 2 "$@"; }
is_training() { [ "$(tail -n 4 busy 2>/dev/null | grep -c " $1\$")" != 0 ]; }
is_held() { squeue --noheader --array --format '%i %r' | grep -Eqi "^$1 .*(held|Dependency)"; }
no_job_is_left() { [ -z "$(squeue --noheader)" ]; }
same_numbers() {
    sweeper status "$out" --json | grep -q '"state": "finished"'
    rm -rf local
    sweeper run spec.yaml --out local --in-process > /dev/null
    PYTHONPATH="$tests:${PYTHONPATH:-}" python -c \
        'import sys, support; support.assert_same_numbers(*sys.argv[1:])' "$out" local
}

if [ "$case" = jobs ]; then
    sed -i 's/length: 500/length: 2000/; s/checkpoint_every: 3600/checkpoint_every: 20, retries: 0/' spec.yaml
    while sleep 1; do squeue --noheader --array --states=RUNNING --format "$(date +%s) %i"; done > allocated &
    job=$(small_jobs --jobs 4 --sbatch=--hold)
    for n in 1 2 3 4; do
        scontrol release "${job}_$n"
        await "is_training ${job}_$n"
    done
    [ "$(stat -c %a "$out/slurm.jobs" "$out/slurm.jobs/token" | xargs)" = "700 600" ]
    scancel "${job}_2"
    await "[ -z \"\$(squeue --noheader --jobs ${job}_2)\" ]"
    scancel "${job}_1"
    await '[ "$(grep -c "drives the sweep" "$out/slurm.log")" = 2 ]'
    await "is_training ${job}_3 && is_training ${job}_4"
    more=$(small_jobs --jobs 1)
    await "is_training ${more}_1"
    # The tail is one run, which the added job has. The two others leave, the driver's too.
    for seed in 0 1 2 3; do
        [ "$(cat "job-of-$seed" 2>/dev/null)" = "$more" ] || touch "hurry-$seed"
    done
    await "is_held ${job}_3 && is_held ${job}_4"
    await '[ "$(grep -c "drives the sweep" "$out/slurm.log")" -ge 3 ]'
    touch hurry
    await no_job_is_left
    grep '^\[.*Job' "$out/slurm.log"
    # The cancelled jobs have saved their own runs. Ray may end the others' with its head.
    sed -i '/ [23] [0-9]*$/d' trace
    no_step_was_taken_twice
    cp busy steps
    same_numbers
    sort -s -n -k 1,1 steps <(sed 's/$/ allocated/' allocated) | awk '
        !$3 || !last[$2] { last[$2] = $1 }
        $1 - last[$2] > most { most = $1 - last[$2] }
        END { print "The longest that a job went without a step:", most, "s"; exit most > 60 }'
    exit
elif [ "$case" = sources ]; then
    out=$PWD/stages
    cat > spec.yaml <<'YAML'
stages:
  first: {trainable: "model.py:Walk", params: {length: 2000}, seeds: 1}
  second: {needs: first, trainable: "model.py:Walk", params: {length: 2000}, seeds: [1, 2]}
YAML
    job=$(small_jobs --jobs 2)
    await 'squeue --noheader --format %r | grep -q Dependency'
    touch hurry-0
    await 'grep -q "calls job" "$out/slurm.log"'
    # Slurm holds a requeued job for two minutes.
    await "scontrol update JobId=$job StartTime=now 2>/dev/null; is_training ${job}_1 && is_training ${job}_2"
    touch hurry
    await no_job_is_left
    grep '^\[.*Job' "$out/slurm.log"
    same_numbers

    out=$PWD/search
    echo '{trainable: "toys.py:bowl", params: {pause: 2}, seeds: 1, search: {space: {x: {uniform: [0, 1]}}, minimize: val_loss, budget: 16, confirm_seeds: 2}}' > spec.yaml
    small_jobs --jobs 2 --gpus 1 --sbatch=--mem-per-gpu=2G
    sweeper logs "$out" --follow
    sweeper status "$out" --json | grep -q '"state": "finished"'

    out=$PWD/decide
    echo '{trainable: "toys.py:function", params: {pause: 1}, grid: {x: [0, 5]}, seeds: 3, decide: {metric: score}, directions: {score: max}}' > spec.yaml
    small_jobs --jobs 2 --gpus 1 --sbatch=--gpus=1 --setup 'export LOADED=1'
    sweeper logs "$out" --follow
    sweeper status "$out" --json | grep -q '"state": "finished"'
    exit
elif [ "$case" = killed ]; then
    sed -i 's/length: 500/length: 2000/; s/seeds: 4/seeds: 1/' spec.yaml
    job=$(small_jobs --jobs 2 --setup 'echo $$ > "pid-$SLURM_ARRAY_TASK_ID"')
    await 'squeue --noheader --format %r | grep -q Dependency'
    read -r id host <<< "$(squeue --noheader --states=RUNNING --format '%K %N')"
    nsenter --mount="/proc/${pids[${host#n}]}/ns/mnt" \
        --pid="/proc/${pids[${host#n}]}/ns/pid_for_children" python -c 'import psutil, sys
job = psutil.Process(int(sys.argv[1]))
for process in [job, *job.children(recursive=True)]:
    process.kill()' "$(cat "pid-$id")"
    touch hurry
    await "scontrol update JobId=${job}_$((3 - id)) StartTime=now 2>/dev/null; no_job_is_left"
    grep '^\[.*Job' "$out/slurm.log"
    same_numbers
    exit
elif [ "$case" = outlast ]; then
    echo '{trainable: "toys.py:function", params: {pause: 999, trace: trace}}' > spec.yaml
    job=$(small_jobs --time 20m)
    await '[ -e trace ]'
    scancel --batch --signal=USR1 "$job" # as before the time limit
    await 'no_job_is_left || [ "$(state)" = PENDING ]'
    no_job_is_left
    grep 'longer --time' "$out/slurm.log"
    exit
elif [ "$hosts" = 1 ]; then
    submit 3m
    await 'grep -qs "out of time" "$out/slurm.log"'
    await '[ "$(state)" = PENDING ]'
    sweeper status "$out" --json | grep -q '"state": "queued"'
    rm on-*
    # Slurm holds a requeued job for two minutes.
    await "scontrol update JobId=$job StartTime=now 2>/dev/null; all_training"
    sweeper stop "$out"
    [ -z "$(state)" ]
    touch hurry
    submit 3m
    sweeper logs "$out" --follow
    no_step_was_taken_twice
elif [ "$hosts" = 2 ]; then
    submit 20m
    await all_training
    scancel "$job"
    await '[ -z "$(state)" ]'
    submit 20m
    await all_training
    sleep 1
    no_step_was_taken_twice # so every run on both nodes had saved its last step

    lose 2
    touch hurry
    await '[ "$(state)" != RUNNING ]'
    sweeper logs "$out"
else
    submit 20m
    await all_training
    lose 1
    await '[ "$(state)" = PENDING ]'
    touch hurry
    await "scontrol update JobId=$job StartTime=now 2>/dev/null; [ -z \"\$(state)\" ]"
    sweeper logs "$out"
fi
sweeper status "$out" --json | grep -q '"completed": 4'
same_numbers
echo "Slurm $(sinfo --version | cut -d' ' -f2), $hosts host(s): passed"
