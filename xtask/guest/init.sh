#!/bin/busybox sh
# A guest's first process: sets the machine up, then hands over to the supervisor or to systemd.
# The kernel's command line provides CGWARDEN_GUEST_LAYOUT and CGWARDEN_GUEST_PORT.
set -eu
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root

mkdir -p /proc /sys /dev /run /tmp /data /etc /root /var/lib
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm /dev/pts
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tracefs tracefs /sys/kernel/tracing
mount -t bpf bpf /sys/fs/bpf
ip link set lo up
hostname guest

printf '%s\n' root:x:0:0::/root:/bin/sh user:x:1000:1000::/tmp:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: user:x:1000: >/etc/group
echo '127.0.0.1 localhost guest' >/etc/hosts

for module in /modules/*.ko; do
    # One may be for a feature that this CPU lacks.
    [ ! -f "$module" ] || insmod "$module" || true
done
# The disk is probed in the background.
timeout 60 sh -c 'until [ -b /dev/nvme0n1 ]; do sleep 0.05; done'
mount -t ext4 -o noinit_itable /dev/nvme0n1 /data

# With systemd the disk is the root. It gets the programs, and the files at the top of this one.
if [ -f /supervisor.service ]; then
    find /bin -type f -exec cp -t /data/usr/local/bin {} +
    cp /supervisor.service /data/etc/systemd/system
    find / -maxdepth 1 -type f -exec cp -t /data {} +
    cp /etc/hosts /data/etc
    mkdir /data/data /data/busybox
    chroot /data /usr/local/bin/busybox --install -s /busybox
    exec switch_root /data /usr/lib/systemd/systemd --unit=supervisor.service
fi

mount_v1() {
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    cd /sys/fs/cgroup
    for controllers; do
        mkdir "$controllers"
        mount -t cgroup -o "$controllers" cgroup "$controllers"
    done
    # As systemd does; it is the default only since Linux 5.11.
    echo 1 >memory/memory.use_hierarchy
}
case $CGWARDEN_GUEST_LAYOUT in
v2)
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
    ;;
v1)
    mount_v1 cpu,cpuacct memory pids freezer
    ln -s cpu,cpuacct cpu
    ln -s cpu,cpuacct cpuacct
    ;;
hybrid)
    mount_v1 cpu cpuacct memory pids freezer
    mkdir systemd unified
    mount -t cgroup -o none,name=systemd cgroup systemd
    mount -t cgroup2 cgroup2 unified
    ;;
esac

cd /
exec supervisor /jobs "/dev/$CGWARDEN_GUEST_PORT"
