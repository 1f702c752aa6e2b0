#!/bin/sh
# What compiling kernel files does not reach: C++, debug information and the binary tools.
# Code that training never runs is optimised for size, and would be slower than with no profile.
set -eu
PATH=/in/program/bin:$PATH

clang++ -std=c++20 -O2 -g -fno-temp-file -c /in/beyond/words.cpp
LLD_IN_TEST=1 clang++ -fuse-ld=lld -Wl,--threads=1,--gc-sections,--build-id=none words.o -o words
llvm-ar cDPrST words.a words.o
llvm-nm -n words >symbols
llvm-objcopy --strip-debug words stripped
