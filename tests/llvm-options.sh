#!/usr/bin/env bash
# Builds llvm-small under each option of the optimisation stages, and looks for its effect in the binary.
# About 20 CPU-minutes from an empty store, so `cargo test` does not run it.
# Usage: tests/llvm-options.sh CAIRN [CASE...]      Needs binutils and jq, and uses the default store.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/llvm-support.sh
. "$(dirname "$0")/llvm-support.sh"
[ $# -gt 0 ] || set -- default links patch wrong_profile perf cspgo polly extra_passes plain no_lto all_opts flags

program=result/bin/FileCheck
# shows PATTERN COMMAND...: the command prints it for the program.
shows() { grep -aqE -- "$1" < <("${@:2}" "$program"); }
code() { readelf --hex-dump=.text "$program" | cksum; }

# changes_code NAME=VALUE
changes_code() {
    build llvm-small.star:llvm-small-pgo
    local before
    before=$(code)
    build llvm-small.star:llvm-small "$1"
    build llvm-small.star:llvm-small-pgo "$1"
    expect "$1 changes the code" [ "$(code)" != "$before" ]
}

case_default() {
    build llvm-small.star:llvm-small
    expect "ThinLTO promoted local symbols" shows '\.llvm\.[0-9]+$' nm
    expect "BOLT split off cold code" shows '\.text\.cold' readelf -SW
    expect "BOLT asks for huge pages" shows '__hot_start' nm
    expect "jemalloc is inside" shows '<jemalloc>' cat
    expect "lld linked it" shows 'Linker: .*LLD' readelf -p .comment
    expect "it needs glibc alone" not shows 'NEEDED.*lib(z|stdc|gcc)' readelf -d
    expect "it has no AVX" not shows 'vmov' objdump --disassemble=main
    expect "it has no assertions or type information" not shows 'with assertions|_ZTIN4llvm11raw_ostreamE' cat
    expect "it has no stack protector" not shows 'fs:0x28' objdump --disassemble=main
}

case_links() {
    build llvm-small.star:llvm-small linker=mold allocator=mimalloc ldflags=-Wl,--defsym=marker=1,-u,marker
    expect "linker=mold" shows 'mold' readelf -p .comment
    expect "allocator=mimalloc" shows 'mimalloc: ' cat
    expect "ldflags" shows ' marker$' nm
    expect "link options repeat no compile" [ "$(jq .steps.ran summary)" -le 3 ]
    build llvm-small.star:llvm-small allocator=system bolt=off
    expect "allocator=system" shows ' U malloc' nm
    expect "bolt=off" not shows 'bolt' readelf -SW
}

case_patch() {
    build llvm-small.star:llvm-small-pgo-profile
    cp result pgo
    build llvm-small.star:llvm-small-bolt-profile
    cp result bolt
    mkdir -p patches/llvm
    cat >patches/llvm/message.patch <<'EOF'
--- a/llvm/lib/FileCheck/FileCheck.cpp
+++ b/llvm/lib/FileCheck/FileCheck.cpp
@@ -2163 +2163 @@
-                    "scanning from here");
+                    "scanning from this place");
EOF
    build llvm-small.star:llvm-small patches=patches pgo_profile=pgo bolt_profile=bolt
    expect "patches" shows 'scanning from this place' cat
    expect "pinned profiles skip training" not grep -E 'instrumented|profile-' log
    echo "a patch with pinned profiles: $(jq -c .steps summary)"
}

case_wrong_profile() {
    echo 'not a profile' >wrong
    expect "a file that is no profile is refused" not try llvm-small.star:llvm-small pgo_profile=wrong
    expect "and named as the cause" grep -q 'not a merged profile' log
}

case_perf() {
    if try llvm-small.star:llvm-small bolt=perf; then
        expect "bolt=perf" shows '\.text\.cold' readelf -SW
    else
        expect "bolt=perf says that this machine cannot record branches" grep -q 'cannot record branches' log
    fi
}

case_cspgo() { changes_code cspgo=true; }
case_polly() { changes_code polly=true; }
case_extra_passes() { changes_code extra_passes=true; }

case_plain() {
    build llvm-small.star:llvm-small-plain
    expect "llvm-small-plain has no LTO" not shows '\.llvm\.[0-9]+$|ld-temp' readelf -sW
}

case_no_lto() {
    build llvm-small.star:llvm-small lto=off
    expect "lto=off" not shows '\.llvm\.[0-9]+$|ld-temp' readelf -sW
}

case_all_opts() {
    build llvm-small.star:llvm-small all_opts=true
    expect "all_opts turns on AVX" shows 'vmov' objdump --disassemble=main
    build llvm-small.star:llvm-small-pgo cpu=x86-64-v3
    local cpu_alone
    cpu_alone=$(code)
    build llvm-small.star:llvm-small-pgo all_opts=true
    expect "and its passes change the code too" [ "$(code)" != "$cpu_alone" ]
}

case_flags() {
    build llvm-small.star:llvm-small lto=full pgo=false cpu=x86-64-v3 assertions=true cflags=-fstack-protector-all cmake_flags=-DLLVM_ENABLE_RTTI=ON
    expect "lto=full" shows 'ld-temp' readelf -sW
    expect "pgo=false" not grep -q 'pgo-profile' log
    expect "cpu=x86-64-v3" shows 'vmov' objdump --disassemble=main
    expect "assertions=true" shows 'with assertions' cat
    expect "cflags" shows 'fs:0x28' objdump --disassemble=main
    expect "cmake_flags" shows '_ZTIN4llvm11raw_ostreamE' nm
}

run_cases "$@"
