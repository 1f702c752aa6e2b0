#!/bin/sh
# Builds the interpreter, and installs it with the headers that C modules need.
set -eu

mkdir /out/bin /out/include
for source in /in/src/src/*.c; do
    [ "${source##*/}" = luac.c ] || set -- "$@" "$source"
done
# shellcheck disable=SC2086 # lists of words
clang $CFLAGS $LDFLAGS "$@" -lm -o /out/bin/lua
cd /in/src/src
cp lua.h lua.hpp luaconf.h lualib.h lauxlib.h /out/include
