#!/usr/bin/env bash
# Trains clang under each training option, and looks in the binary for what that made hot.
# The PGO profile is pinned to the default's, so a case repeats only BOLT's training: minutes, once `clang` has been built.
# Usage: tests/clang-training.sh CAIRN [CASE...]      Needs binutils, and uses the default store. $OPTIONS replaces targets=X86.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/llvm-support.sh
. "$(dirname "$0")/llvm-support.sh"
[ $# -gt 0 ] || set -- default kernel workload full long

read -ra options <<<"${OPTIONS:-targets=X86}"

train() {
    build clang.star:clang-pgo-profile "${options[@]}"
    build clang.star:clang-symbols "${options[@]}" "pgo_profile=$(realpath result)" "$@"
    nm --numeric-sort result/bin/llvm.debug | sed -n '/ __hot_start$/,/ __hot_end$/p' >hot
    [ -s hot ]
}
is_hot() { grep -q "$1" hot; }

# Each runs only at -O3, with CONFIG_KCOV, for Objective-C, for the marker patch, and always.
at_o3=ArgumentPromotionPass3run coverage=SanitizerCoveragePass3run objective_c=ActOnStartClassImplementation
pragma=ActOnPragmaAttributePop always=InstCombinePass3run

case_default() {
    train
    expect "what every compile runs is hot" is_hot "$always"
    for symbol in $at_o3 $coverage $objective_c $pragma; do
        expect "$symbol is not" not is_hot "$symbol"
    done
}

case_kernel() {
    echo 'linux = debian_source("linux")' >build.star
    "$cairn" lock && "$cairn" build linux --out-link linux
    grep -qx 'PATCHLEVEL = 1' linux/Makefile
    # Applied to this version alone, so the pragma is hot only if it was trained on.
    mkdir -p patches/linux/6.1
    cat >patches/linux/6.1/marker.patch <<'EOF'
--- a/include/linux/compiler-version.h
+++ b/include/linux/compiler-version.h
@@ -1,2 +1,4 @@
 /* SPDX-License-Identifier: GPL-2.0-only */
+#pragma clang attribute push (__attribute__((annotate("6.1"))), apply_to = function)
+#pragma clang attribute pop
 
EOF
    printf 'CONFIG_%s=y\r\n' 64BIT DEBUG_KERNEL KCOV KCOV_INSTRUMENT_ALL RANDSTRUCT_FULL >config
    train linux=linux patches=patches train_arches=x86_64 train_config=config train_flags=-O3
    expect "linux, and the patches for its version" is_hot "$pragma"
    expect "train_flags" is_hot "$at_o3"
    expect "train_config" is_hot "$coverage"
}

case_workload() {
    train "train_workload=$tests/training/workload"
    expect "train_workload" is_hot "$objective_c"
}

# With PGO, whose profile counts the compiles. A whole defconfig would take hours.
case_full() {
    "$cairn" build "$tests/training/build.star:tinyconfig" --out-link config
    build clang.star:clang-instrumented "${options[@]}"
    "$cairn" build "$tests/training/build.star:profile" -Dinstrumented=result -Dtrain=full -Dtrain_config=config --out-link profile
    local compiles
    compiles=$(LLVM_PROFILE_FILE=/dev/null result/bin/llvm-profdata show --counts --function=_Z8cc1_main profile |
        grep 'Block counts' | grep -oE '[0-9]+' | sort -n | tail -n 1)
    expect "train=full compiles the whole of a tiny kernel: $compiles files" [ "$compiles" -gt 300 ]
}

# The instrumented stage that train=full and train_workload get.
case_long() {
    "$cairn" build "$tests/training/build.star:"{quick,long}-instrumented --out-link instrumented
    expect "it has optimised code, which is smaller" [ "$(stat -Lc %s instrumented-2/bin/FileCheck)" -lt "$(stat -Lc %s instrumented/bin/FileCheck)" ]
    expect "and its profile fits the optimised stage" "$cairn" build "$tests/training/build.star:long-optimized" --no-link
}

run_cases "$@"
