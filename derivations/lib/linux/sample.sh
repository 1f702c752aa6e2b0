#!/bin/sh
# Usage: sample.sh TOOLCHAIN CONFIGURED OBJECT...
# Compiles the objects into the working folder, with $KCFLAGS, then links them in the kernel's two
# ways: into one relocatable object, and that into an image.
set -eu

bin=$1/bin configured=$2
shift 2
for object in "$@"; do
    # Random temporary names would change the profile.
    # shellcheck disable=SC2086 # KCFLAGS is a list of words
    sh /in/compile.sh "$bin/clang" "$configured" "$object" "$PWD/$(echo "$object" | tr / -)" -fno-temp-file ${KCFLAGS-}
done

# Without this lld ends in _exit(), and writes no profile.
export LLD_IN_TEST=1
# Files of different modules may define the same name.
"$bin/ld.lld" --threads=1 -z noexecstack --allow-multiple-definition -r -o vmlinux.ro ./*.o
# Most of the kernel is missing, and with it the right addresses.
# No build ID: its hash is computed by code that lld picks by CPU model.
"$bin/ld.lld" --threads=1 -z noexecstack --emit-relocs --discard-none --entry=0 --unresolved-symbols=ignore-all \
    --noinhibit-exec --no-warnings -o vmlinux vmlinux.ro
