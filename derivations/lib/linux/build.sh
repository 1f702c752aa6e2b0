#!/bin/sh
# Usage: build.sh JOBS image|vmlinux
# Builds a kernel with the tools in /in/toolchain.
set -eu
# shellcheck source=derivations/lib/linux/kbuild.sh
. /in/kbuild.sh

# Without /usr/local/bin, so that a missing tool is not quietly replaced by Debian's.
PATH=/in/toolchain/bin:/usr/bin:/cairn/bin
KBUILD_BUILD_TIMESTAMP=$(date -u -d "@$SOURCE_DATE_EPOCH")
export KBUILD_BUILD_TIMESTAMP MAKEFLAGS="-j$1"

configure
if [ "$2" = image ]; then
    kbuild CC='sh /in/cc.sh'
    cp "/build/kernel/$(kbuild -s image_name)" /out/image
else
    kbuild vmlinux
fi
cp /build/kernel/vmlinux /out
cp /build/kernel/.config /out/config
