#!/bin/sh
# Copies to /out the patches of /in/patches that were written for the LLVM in /in/src and still apply.
# They only make clang faster, so one that does not fit is left out, and named.
set -eu

major=$(sed -n 's/^ *set(LLVM_VERSION_MAJOR \([0-9]*\))$/\1/p' /in/src/cmake/Modules/LLVMVersion.cmake)
if [ ! -d "/in/patches/$major" ]; then
    echo "cairn: warning: the speed patches are left out: they are for LLVM $(ls -m /in/patches), and this is $major"
    exit
fi
for patch in "/in/patches/$major"/*.patch; do
    if patch --dry-run --silent --force --fuzz=0 --strip=1 --directory=/in/src <"$patch"; then
        cp "$patch" /out
    else
        echo "cairn: warning: the speed patch ${patch##*/} is left out: it does not apply to this source"
    fi
done
