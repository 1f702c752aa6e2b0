# shellcheck shell=sh
# Sourced.

mkdir -p /build/initrd/bin /build/initrd/dev
cp /usr/bin/busybox /build/initrd/bin

# emulate KERNEL COMMAND-LINE [OPTION...]: boots with /build/initrd as the root, until the guest stops or panics.
emulate() {
    kernel=$1 command_line=$2
    shift 2
    (cd /build/initrd && find . | cpio --quiet -o -H newc -R 0:0) >/build/initrd.cpio
    qemu-system-x86_64 -accel tcg -nodefaults -display none -serial stdio -no-reboot \
        -kernel "$kernel" -initrd /build/initrd.cpio -append "console=ttyS0 panic=-1 $command_line" "$@" </dev/null
}
