#!/bin/sh
# Tests /in/optimized: the training scripts, which check their own results, and a C module.
set -eu
lua=/in/optimized/bin/lua

for script in /in/training/*.lua; do
    "$lua" "$script"
done

cat >module.c <<'EOF'
#include "lauxlib.h"
static int twice(lua_State *L) { lua_pushinteger(L, 2 * luaL_checkinteger(L, 1)); return 1; }
int luaopen_twice(lua_State *L) { lua_pushcfunction(L, twice); return 1; }
EOF
clang -shared -fPIC -fuse-ld=lld -I/in/optimized/include module.c -o twice.so

# Code that training never ran, such as most error paths, was moved too.
"$lua" - <<'EOF'
local twice = require "twice"
assert(twice(21) == 42)
assert(select(2, pcall(twice, "x")):find("number expected"))
assert(select(2, load("return return")):find("unexpected symbol"))
assert(select(2, pcall(function() local function f() return 1 + f() end f() end)):find("stack overflow"))
assert(load(string.dump(function(n) return n // 2 end))(9) == 4)
assert(string.unpack("<i3", string.pack("<i3", -2)) == -2)
assert(utf8.len("déjà") == 4)
assert(os.date("!%F", 86400) == "1970-01-02")
EOF
