#!/bin/sh
# Usage: replace.sh EXECUTABLE
# Copies /in/program to /out, with one executable rewritten by `run.sh INPUT OUTPUT`.
set -eu

input=$(realpath -e "/in/program/$1")
if ! llvm-readelf --section-headers "$input" | grep -q ' \.rela\.text'; then
    echo "error: BOLT needs $1 linked with -Wl,--emit-relocs, and not stripped" >&2
    exit 1
fi
cp -R /in/program/. /out
output=/out/${input#/in/program/}
rm "$output"
sh /in/run.sh "$input" "$output"
