#!/bin/sh
# Each model must change the code of Lua's interpreter, which must still work.
set -eu
tools=/in/toolchain/bin
differ() { if cmp -s "$1" "$2"; then echo "error: $2 equals $1" >&2 && exit 1; fi; }

clang -Oz -Xclang -disable-llvm-passes -emit-llvm -c /in/lua/src/lvm.c -o parsed.bc
$tools/opt -passes='default<Oz>' parsed.bc -o default.bc
$tools/opt -passes='default<Oz>' -enable-ml-inliner=release parsed.bc -o advised.bc
differ default.bc advised.bc
$tools/llc -relocation-model=pic -filetype=obj advised.bc -o default.o
$tools/llc -relocation-model=pic -filetype=obj -regalloc-enable-advisor=release advised.bc -o advised.o
differ default.o advised.o

$tools/clang -O2 -c /in/lua/src/ltable.c -o table-default.o
$tools/clang -O2 -mllvm=-regalloc-enable-advisor=release -c /in/lua/src/ltable.c -o table-advised.o
differ table-default.o table-advised.o

# shellcheck disable=SC2046 # paths without spaces
clang -fuse-ld=lld advised.o table-advised.o $(find /in/lua/src -name '*.c' ! -name lvm.c ! -name ltable.c ! -name luac.c) -lm -o lua
[ "$(./lua -e 'local t, s = {}, 0; for i = 1, 100 do t[i] = i * i end; for _, n in pairs(t) do s = s + n end; print(s)')" = 338350 ]
