#!/bin/sh
# What the disk of real programs has beyond that of systemd-disk.sh, which follows.
packages='redis-server postgresql-17 default-jre-headless python3-minimal xz-utils nginx-light
    docker.io docker-cli podman crun libpam-systemd login'
prepare=$(
    cat <<'END'
set -eu
# The tests start each server themselves.
rm -f /etc/systemd/system/*.wants/*
# The kernels come without their modules, and so without overlayfs.
printf '[storage]\ndriver = "vfs"\nrunroot = "/run/containers"\ngraphroot = "/var/lib/containers"\n' \
    >/etc/containers/storage.conf
cd /srv

cat >Churn.java <<'JAVA'
/** Keeps 120 MB alive, and replaces all of it three times. */
public class Churn {
    public static void main(String[] arguments) {
        byte[][] live = new byte[12_000][];
        for (int turn = 0; turn < 3 * live.length; turn++) {
            live[turn % live.length] = new byte[10_000];
        }
    }
}
JAVA
java --module jdk.compiler/com.sun.tools.javac.Main Churn.java

cat >nginx.conf <<'NGINX'
daemon off;
worker_rlimit_nofile 65000;
events { worker_connections 30000; }
http {
    access_log off;
    keepalive_timeout 1h;
    server { listen 8080; return 200 ok; }
}
NGINX

python3 -c 'for n in range(120_000): print(n * 7_919 % 120_000, "x" * 1_000)' >lines

# It listens on a socket in this folder alone.
install -d -o postgres postgres
su postgres <<'POSTGRES'
set -eu
PATH=/usr/lib/postgresql/17/bin:$PATH
initdb --no-sync -c shared_buffers=32MB -c listen_addresses= -c autovacuum=off \
    -c unix_socket_directories=/srv/postgres -c dynamic_shared_memory_type=mmap postgres >/dev/null
pg_ctl --silent -D postgres -l postgres/log start
pgbench -h /srv/postgres --initialize --quiet --scale=8 2>/dev/null
pg_ctl --silent -D postgres stop
POSTGRES
END
)
