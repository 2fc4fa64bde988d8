# The whole job, in a throwaway guest: account, check, limit and resize.
set -eu

say() { printf '\n# %s\n' "$*"; }
show() {
    echo "\$ $*"
    "$@"
}

# Starts a command in the background, and waits until its workload is ready.
start() {
    echo "\$ $* &"
    ready=$(mktemp)
    "$@" >"$ready" &
    until grep -q ready "$ready"; do
        kill -0 $!
        sleep 0.1
    done
}

say "Limit: three containers start, each with a size."
start cgwarden run --name spinner --set cpu=250m,memory=64Mi -- workload spin
start cgwarden run --name heap --set cpu=250m,memory=64Mi -- workload hold --mib 40
start cgwarden run --name cache --set cpu=500m,memory=128Mi -- workload cache --mib 80

say "Account: the spinner is held to a quarter of a CPU."
show cgwarden stat /cgwarden --interval 1s --count 1

say "Check: eBPF's numbers against the cgroup files and procfs."
show cgwarden diff /cgwarden --duration 3s

say "Resize: the spinner grows while it runs, and clean cache gives way to a shrink."
show cgwarden resize spinner --set cpu=500m
show cgwarden resize cache --set memory=32Mi

say "A shrink never kills: 40 MiB of heap do not fit in 16 MiB, so this one is refused."
status=0
show cgwarden resize heap --set memory=16Mi || status=$?
[ $status = 1 ]
show cgwarden stat /cgwarden --interval 1s --count 1

say "A container that outgrows its limit is killed, and the kill is reported."
status=0
show cgwarden run --name hog --set cpu=500m,memory=64Mi -- workload hog || status=$?
[ $status = 137 ]
