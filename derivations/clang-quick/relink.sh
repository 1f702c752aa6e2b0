#!/bin/sh
# Compiles the drivers of clang and lld and links them with Debian's static libraries as /out/bin/clang.
set -eu
# shellcheck source=derivations/clang-quick/libraries.sh
. /in/libraries.sh

# Only lld's ELF driver: the COFF one needs libxml2.
cat >lld.cpp <<'EOF'
#include "lld/Common/Driver.h"
#undef LLD_ALL_DRIVERS
#define LLD_ALL_DRIVERS {{lld::Gnu, &lld::elf::link}}
#include "/in/lld-driver/lld.cpp"
EOF

# shellcheck disable=SC2086 # CXXFLAGS is a list of words
clang++ $CXXFLAGS -I"$llvm/include" -c /in/clang-driver/*.cpp lld.cpp /in/main.cpp

mkdir /out/bin
# shellcheck disable=SC2086 # MALLOC is a list of words
link_with_llvm /out/bin/clang ./*.o $MALLOC \
    "$llvm"/lib/libclang[A-Z]*.a "$llvm/lib/liblldELF.a" "$llvm/lib/liblldCommon.a"
for name in clang++ clang-cpp clang-22 lld ld.lld; do
    ln -s clang "/out/bin/$name"
done
