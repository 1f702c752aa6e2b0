#!/bin/sh
# Usage: retrain.sh CPU
# Runs /in/script on /in/root and /in/inputs in a virtual machine, and compares its output with /in/expected.
set -eu
export -p >/build/environment
# shellcheck source=derivations/lib/qemu/qemu.sh
. /in/qemu.sh

# add_module NAME: copies a kernel module, numbered after those that it needs.
count=10
add_module() {
    for needed in $(modinfo -F depends "$(find /usr/lib/modules -name "$1.ko")" | tr , ' '); do
        add_module "$needed"
    done
    for copy in initrd/??-"$1.ko"; do
        [ -e "$copy" ] || cp "$(find /usr/lib/modules -name "$1.ko")" "initrd/$((count += 1))-$1.ko"
    done
}
for module in virtio_pci 9pnet_virtio 9p; do
    add_module "$module"
done
cp /in/init.sh environment initrd

emulate "$(echo /boot/vmlinuz-*)" 'quiet rdinit=/bin/busybox -- sh /init.sh' -cpu "$1" -smp 2 -m 3G \
    -virtfs local,path=/in,mount_tag=in,security_model=none,multidevs=remap,readonly=on \
    -virtfs local,path=/out,mount_tag=out,security_model=none

if ! diff -r /in/expected /out; then
    echo "error: the profile differs under another kernel, on a $1 CPU" >&2
    exit 1
fi
