# Counts and checks the CPU time of a sample workload, in a cgroup of its own that is removed again.
# Usage, as root: first-look.sh CGWARDEN
set -eu
cgwarden=$1 cgroup=/cgwarden-sample-$$

mount=$(findmnt --noheadings --first-only --output TARGET --types cgroup2 ||
    findmnt --noheadings --first-only --output TARGET --types cgroup --options cpuacct)
mkdir "$mount$cgroup"
# It ends by itself, should this script be killed.
timeout 120 sh -c 'echo $$ >"$0" && while :; do :; done' "$mount$cgroup/cgroup.procs" &
sample=$!
trap 'kill $sample || :; wait; rmdir "$mount$cgroup"' EXIT
trap 'exit 130' HUP INT TERM

show() {
    echo "==> cgwarden $*" >&2
    "$cgwarden" "$@"
}
echo "==> A sample workload keeps a CPU busy in $cgroup" >&2
show stat --sort cpu
show diff "$cgroup" --duration 3s
