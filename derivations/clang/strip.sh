#!/bin/sh
# Usage: strip.sh EXECUTABLE
# Copies /in/toolchain to /out/toolchain, and moves one executable's symbols to /out/symbols.
# Debuggers and llvm-symbolizer find them again when that tree is copied over the toolchain.
set -eu

symbols=/out/symbols/$1.debug
mkdir -p "$(dirname "$symbols")"
cp -R /in/toolchain /out/toolchain
llvm-objcopy --only-keep-debug "/in/toolchain/$1" "$symbols"
chmod -x "$symbols"
llvm-objcopy --strip-all "--add-gnu-debuglink=$symbols" "/in/toolchain/$1" "/out/toolchain/$1"
