#!/bin/sh
# Boots /in/image with a first process that prints a line.
set -eu
# shellcheck source=derivations/lib/qemu/qemu.sh
. /in/qemu.sh

emulate /in/image 'rdinit=/bin/busybox -- uname -sm' -m 256 | tee /out/console
if ! grep -q '^Linux x86_64' /out/console; then
    echo "error: the kernel did not get as far as running a program" >&2
    exit 1
fi
