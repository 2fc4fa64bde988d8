# Runs workloads in the systemd guest, watches them with `top`, and prints what that drew in base64.
# docs/contributing.md turns it into the README's picture.
set -eu
exec 3>&1 >/dev/null

mkdir -p /etc/cgwarden
cat >/etc/cgwarden/config.toml <<END
[node]
capacity = { cpu = "4" }
[queue.batch]
END
systemd-run --quiet --unit=cgwarden cgwarden daemon
until [ -S /run/cgwarden/api.sock ]; do sleep 0.2; done

service() { systemd-run --quiet --unit="$1" -p CPUQuota="$2" -p MemoryMax="$3" sh -c "$4"; }
service api 40% 96M 'workload hold --mib 30 & exec workload serve --cpu 80ms'
service cache 20% 128M 'exec workload hold --mib 105'
service reports 50% 128M 'while :; do workload spike --mib 80 --hold 2s; sleep 5; done'

job() { cgwarden run --queue batch "$@" 2>/dev/null & }
job --name encode --set cpu=250m,memory=64Mi -- sh -c 'workload hold --mib 20 & workload spin'
job --name leak --set cpu=200m,memory=48Mi -- \
    sh -c 'while :; do workload hog; sleep 25; done'
job --name etl --set cpu=500m,memory=48Mi --autoscale memory=512Mi -- \
    sh -c 'for _ in $(seq 60); do workload hold --mib 4 & workload spin --cpu 100ms; sleep 1.5; done; wait'

# Softer colours than xterm's own.
printf '\033]4;1;#f07178;2;#98c379;3;#e5c07b;5;#b48ead;6;#56b6c2\007' >/tmp/picture
{
    sleep 70
    printf '/etl\r\033'
    sleep 3
    printf '\r'
    sleep 5
    cat /tmp/drawn >>/tmp/picture
    printf q
} | TERM=xterm-256color script -qfc 'stty cols 124 rows 36; cgwarden top' /dev/null >/tmp/drawn
gzip </tmp/picture | base64 >&3
