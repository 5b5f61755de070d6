#!/usr/bin/env bash
# A private one-node Slurm on loopback, for testing sweeps. Its configuration, key, state and logs
# stay in DIRECTORY, so a Slurm that the machine already has is left alone.
#
#   export SLURM_CONF=$(scripts/slurm-cluster.sh start DIRECTORY)
#   scripts/slurm-cluster.sh stop DIRECTORY
#   scripts/slurm-cluster.sh install    # Debian's packages, if any is missing; needs root
#
# The node has four CPUs and two dummy GPUs. Jobs in partition `high` pre-empt those in `low`.
set -euo pipefail
PATH=$PATH:/usr/sbin
declare -A packages=([slurmd]=slurmd [slurmctld]=slurmctld [sbatch]=slurm-client [slurmdbd]=slurmdbd
    [munged]=munge [mariadbd]=mariadb-server)
daemons=(slurmd slurmctld slurmdbd mariadbd munged) # in the order in which they stop

die() {
    echo "slurm-cluster: $*" >&2
    exit 1
}

wait_until() {
    local deadline=$((SECONDS + 60))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

# A stale file may name an unrelated process; this cluster's have its SLURM_CONF.
is_running() {
    [[ -f $dir/$1.pid ]] && grep -qszxF "SLURM_CONF=$SLURM_CONF" "/proc/$(<"$dir/$1.pid")/environ"
}
has_ended() { ! is_running "$1"; }
node_is_idle() { [[ $(sinfo --noheader --format=%t) == idle ]]; }
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }
run_sql() { mariadb --no-defaults --socket="$MYSQL_UNIX_PORT" --user="$user" --execute="$1"; }

launch_daemon() {
    setsid "$@" </dev/null &>>"$dir/$1.log" &
    echo $! >"$dir/$1.pid"
}

wait_for_daemon() {
    wait_until "${@:2}" || die "$1 did not start; see $dir/$1.log"
}

write_config() {
    local controller_port node_port accounting_port
    read -r controller_port node_port accounting_port < <(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]))')

    cat >"$SLURM_CONF" <<END
ClusterName=gridfd
SlurmctldHost=localhost
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$user
SlurmdUser=$user
# A requeued job waits for its credential to expire, by default for two minutes.
AuthInfo=socket=$dir/munge.socket,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
MailProg=/bin/true
# No cgroups: those belong to the machine.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
# submitit asks sacct about a job that died without a result.
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStoragePort=$accounting_port
AccountingStoragePass=$dir/munge.socket
AccountingStorageTRES=gres/gpu
GresTypes=gpu
SlurmdParameters=config_overrides
# DDP takes the name of the node for its address.
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=65536 Gres=gpu:2
PartitionName=low Nodes=localhost PriorityTier=1 Default=YES
PartitionName=high Nodes=localhost PriorityTier=2 PreemptMode=OFF
END
    echo "Name=gpu File=$dir/gpu[0-1] Flags=nvidia_gpu_env" >"$dir/gres.conf"
    # Slurm sets CUDA_VISIBLE_DEVICES only for real device files.
    ln -s /dev/null "$dir/gpu0"
    ln -s /dev/zero "$dir/gpu1"
    cat >"$dir/slurmdbd.conf" <<END
DbdHost=localhost
DbdPort=$accounting_port
CommunicationParameters=NoInAddrAny
SlurmUser=$user
AuthInfo=socket=$dir/munge.socket
PidFile=$dir/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=$user
END
    chmod 600 "$dir/slurmdbd.conf"
}

list_missing_packages() {
    for program in "${!packages[@]}"; do
        command -v "$program" >/dev/null || echo "${packages[$program]}"
    done | xargs
}

require_packages() {
    [[ -z $(list_missing_packages) ]] || die "on Debian, first run: sudo apt-get install $(list_missing_packages)"
}

install() {
    local missing
    read -ra missing <<<"$(list_missing_packages)"
    if ((${#missing[@]} && EUID == 0)) && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-upgrade "${missing[@]}"
    fi
    require_packages
}

start() {
    require_packages
    # Slurm listens either on every address or on that of the host's name.
    [[ $(getent ahostsv4 "$(hostname)") == 127.* ]] ||
        die "$(hostname) does not resolve to loopback, so Slurm would listen on the network"
    [[ $dir =~ ^[[:alnum:]/._-]{1,70}$ ]] ||
        die "$dir: Slurm's sockets need a path of at most 70 letters, digits and /._-"
    [[ -z $(ls -A "$dir" 2>/dev/null) ]] || die "$dir is not empty; choose a new directory"

    mkdir -p "$dir"
    # Whoever can reach munge's socket can submit jobs.
    chmod 700 "$dir"
    cd "$dir"
    mkdir state spool
    write_config
    trap stop EXIT

    mungekey --create --keyfile="$dir/munge.key"
    # --force accepts a socket that other users cannot reach.
    launch_daemon munged --foreground --force --socket="$dir/munge.socket" --key-file="$dir/munge.key" \
        --pid-file="$dir/munged.pid" --seed-file="$dir/munge.seed"
    wait_for_daemon munged munge --no-input --socket="$dir/munge.socket"

    local database=(--no-defaults --datadir="$dir/database" --user="$user" --innodb-log-file-size=8M)
    mariadb-install-db "${database[@]}" --skip-test-db &>mariadbd.log ||
        die "the database could not be made; see $dir/mariadbd.log"
    launch_daemon mariadbd "${database[@]}" --skip-networking --socket="$MYSQL_UNIX_PORT"
    wait_for_daemon mariadbd run_sql "select 1"

    launch_daemon slurmdbd -D
    wait_for_daemon slurmdbd sacctmgr list cluster
    launch_daemon slurmctld -D
    launch_daemon slurmd -D -N localhost
    wait_for_daemon slurmctld scontrol show partition
    wait_for_daemon slurmd node_is_idle

    trap - EXIT
    echo "$SLURM_CONF"
}

stop() {
    [[ -f $SLURM_CONF ]] || die "$dir holds no cluster"
    # Jobs would outlive the daemons.
    if is_running slurmctld; then
        scancel --user="$user" || true
        wait_until queue_is_empty || echo "slurm-cluster: some jobs did not end" >&2
    fi
    for daemon in "${daemons[@]}"; do
        is_running "$daemon" || continue
        kill "$(<"$dir/$daemon.pid")"
        wait_until has_ended "$daemon" || kill -KILL "$(<"$dir/$daemon.pid")"
    done
}

if [[ $* == install ]]; then
    install
    exit
fi
[[ $# == 2 && $1 =~ ^(start|stop)$ ]] || die "usage: $0 start DIRECTORY | stop DIRECTORY | install"
dir=$(realpath --canonicalize-missing "$2")
user=$(id --user --name)
export SLURM_CONF=$dir/slurm.conf MYSQL_UNIX_PORT=$dir/mariadb.socket
"$1"
