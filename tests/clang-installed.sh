#!/usr/bin/env bash
# Uses the parts of a labelled clang-pgo that no kernel does. Minutes, once `clang` has been built.
# Usage: tests/clang-installed.sh CAIRN [CASE...]      Needs the C library's headers, and uses the default store. $OPTIONS replaces targets=X86.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/llvm-support.sh
. "$(dirname "$0")/llvm-support.sh"
[ $# -gt 0 ] || set -- version openmp sanitizers polly

read -ra options <<<"${OPTIONS:-targets=X86}"
build clang.star:clang-pgo "${options[@]}" "vendor=Acme's Own" release=weekly.7

clang() { result/bin/clang -fuse-ld=lld "$@"; }
# prints PATTERN COMMAND...
prints() { grep -qE -- "$1" < <("${@:2}" 2>&1); }

case_version() {
    expect "vendor and release are in clang's version" prints "^Acme's Own clang version .*weekly\.7" result/bin/clang --version
    expect "vendor is in lld's" prints "^Acme's Own LLD " result/bin/ld.lld --version
}

case_openmp() {
    cat >threads.c <<'EOF'
#include <omp.h>
#include <stdio.h>
int main(void) {
#pragma omp parallel num_threads(3)
    printf("thread %d\n", omp_get_thread_num());
}
EOF
    clang -fopenmp -frtlib-add-rpath threads.c
    expect "OpenMP starts threads" prints '^thread 2$' ./a.out
}

case_sanitizers() {
    cat >faults.c <<'EOF'
#include <stdlib.h>
int main(int one, char **unused) {
    char *volatile byte = malloc(1);
    return byte[one] = 2147483647 + one;
}
EOF
    clang -fsanitize=address,undefined faults.c
    expect "ASan reports" prints heap-buffer-overflow ./a.out
    expect "UBSan reports" prints 'signed integer overflow' ./a.out
}

case_polly() {
    echo 'float a[999][999], b[999][999]; void f(void) { for (int i = 0; i < 999; i++) for (int j = 0; j < 999; j++) a[i][j] += b[j][i]; }' >loops.c
    expect "Polly rewrites loops" prints 'polly\.loop' clang -O3 -mllvm -polly -fno-discard-value-names -S -emit-llvm loops.c -o -
}

run_cases "$@"
