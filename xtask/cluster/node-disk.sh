#!/bin/sh
# Makes IMAGE, an ext4 disk with Debian, containerd and the kubelet, and puts its kernel beside it.
# It needs root. At boot the node joins the cluster's network, and then runs what it is sent.
# Usage: node-disk.sh IMAGE MIRROR KEYRING KUBELET
set -eu
image=$1 mirror=$2 keyring=$3 kubelet=$4
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

mmdebstrap --quiet --variant=essential --architectures=amd64 \
    --include=systemd,dbus,kmod,iproute2,busybox,linux-image-cloud-amd64,tiny-initramfs \
    --include=containerd,runc,containernetworking-plugins \
    --keyring="$keyring" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    trixie "$root" "deb $mirror trixie main"

install "$kubelet" "$root/usr/bin/kubelet"
install -m 644 "$root"/boot/vmlinuz-* "$(dirname "$image")/vmlinuz"
echo node >"$root/etc/hostname"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
# These spare each boot the work of a first one.
echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
touch "$root/etc/.updated" "$root/var/.updated"

cat >"$root/etc/systemd/system/node.service" <<'UNIT'
[Unit]
Description=Runs the scripts that the tests send
Wants=dbus.service
After=dbus.service

[Service]
ExecStartPre=modprobe --all virtio_pci virtio_net overlay veth
ExecStartPre=ip address add 192.168.77.2/24 dev eth0
ExecStartPre=ip link set eth0 up
ExecStartPre=ip route add default via 192.168.77.1
ExecStart=busybox nc -ll -p 23 -e /bin/sh
UNIT

mkfs.ext4 -q -d "$root" "$image"
