#!/bin/sh
# Makes IMAGE, an ext4 disk with Debian's essential packages, systemd and D-Bus. It needs root.
# A recipe that is put before this one may name further `packages`, and a script to `prepare` them.
# Usage: systemd-disk.sh IMAGE MIRROR KEYRING
set -eu
image=$1 mirror=$2 keyring=$3
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# The guest runs the host's binaries, so its C library must be no older than the host's.
mmdebstrap --quiet --variant=essential --architectures=amd64 \
    --include="systemd dbus ${packages-}" --chrooted-customize-hook="${prepare-true}" \
    --keyring="$keyring" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-include=/usr/share/man/man[0-9]' \
    trixie "$root" "deb $mirror trixie main"

echo user:x:1000:1000::/tmp:/bin/sh >>"$root/etc/passwd"
echo user:x:1000: >>"$root/etc/group"
echo guest >"$root/etc/hostname"
# These spare each boot the work of a first one.
echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
touch "$root/etc/.updated" "$root/var/.updated"

mkfs.ext4 -q -d "$root" "$image"
