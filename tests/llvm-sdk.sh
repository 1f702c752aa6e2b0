#!/usr/bin/env bash
# What docs/mlir.md, docs/flang.md and docs/mlgo.md promise, on real LLVM source. Hours from an empty store, so `cargo test` does not run it.
# Usage: tests/llvm-sdk.sh CAIRN [CASE...]      Needs binutils, jq and pip, and uses the default store. `cuda` needs a toolkit in $CUDA.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/llvm-support.sh
. "$(dirname "$0")/llvm-support.sh"
[ $# -gt 0 ] || set -- unstable_pass fortran missing_library flang_default mlgo mlir python gpu

# Neither optimised nor with debug information, which is the cheapest way to build anything.
cheaply=(debug=true cmake_flags=-DCMAKE_CXX_FLAGS_DEBUG=-O0)

case_unstable_pass() {
    if "$cairn" check --deep "$recipes/passes.star:passes-unstable" >log 2>&1; then return 1; fi
    [ "$(grep '^error: ' log)" = 'error: lua by-address gave other bytes from the same inputs' ]
}

case_fortran() { build fortran.star:fortran; }

case_missing_library() {
    local options=(shared_libs=true compiler=gcc ninja_targets=install-LLVMOption patches=patches)
    mkdir -p patches/llvm
    # The comment makes it a change that no earlier run has built.
    cat >patches/llvm/1-fault.patch <<PATCH
--- a/llvm/lib/Option/Arg.cpp
+++ b/llvm/lib/Option/Arg.cpp
@@ -19,2 +19,4 @@
 using namespace llvm;
+#include "llvm/TargetParser/Host.h"
+std::string defaultTriple() { return sys::getDefaultTargetTriple(); } // $work
 using namespace llvm::opt;
PATCH
    if try flang.star:flang "${options[@]}"; then return 1; fi
    sed -n '/^error: /,$p' log | tee failure
    grep -q 'FAILED: lib/libLLVMOption.so' failure
    grep -q 'undefined reference to .llvm::sys::getDefaultTargetTriple' failure

    cat >patches/llvm/2-fix.patch <<'PATCH'
--- a/llvm/lib/Option/CMakeLists.txt
+++ b/llvm/lib/Option/CMakeLists.txt
@@ -10,2 +10,3 @@
   LINK_COMPONENTS
+  TargetParser
   Support
PATCH
    # What the fix adds to the build, so that only what it changes is left to count.
    build flang.star:flang "${options[@]::2}" ninja_targets=LLVMTargetParser
    build flang.star:flang "${options[@]}"
    jq -c .steps summary
    readelf -d result/lib/libLLVMOption.so | grep 'NEEDED.*libLLVMTargetParser'
    readelf -p .comment result/lib/libLLVMOption.so | grep GCC
    # Configuring, the library's link, its symlink and installing. Its four compiles would be too many.
    [ "$(jq .steps.ran summary)" -le 4 ]
}

case_flang_default() {
    build flang.star:flang ninja_targets=install-FortranDecimal
    nm -C result/lib/libFortranDecimal.a | grep -c ' T Fortran::decimal::\| W Fortran::decimal::'
}

case_mlgo() {
    "$cairn" build "$recipes"/mlgo.star:mlgo-mock-{inliner,regalloc} --out-link mock
    # The instrumented stage is the cheapest.
    build clang.star:clang-instrumented targets=X86 components=llc,opt mlgo_inliner=mock mlgo_regalloc=mock-2
    jq -c .steps summary
    "$cairn" build "$tests/mlgo/build.star:advised" -D toolchain=result --no-link
}

case_mlir() { build llvm-mlir.star:llvm-mlir-test "${cheaply[@]}" ninja_targets=install-mlir-opt,tblgen-lsp-server,mlir-tblgen; }

case_python() {
    build llvm-mlir.star:llvm-mlir "${cheaply[@]}" ninja_targets=install-MLIRPythonModules
    "$cairn" build "$tests/mlir/build.star:imported" -D llvm=result --no-link
}

case_gpu() {
    build llvm-mlir.star:llvm-mlir "${cheaply[@]}" backend=gpu ninja_targets=install-LLVMNVPTXInfo
    nm result/lib/libLLVMNVPTXInfo.a | grep ' T LLVMInitializeNVPTXTargetInfo'
}

case_cuda() {
    build llvm-mlir.star:llvm-mlir "${cheaply[@]}" backend=gpu "cuda=$CUDA" ninja_targets=install-mlir_cuda_runtime
    nm -D result/lib/libmlir_cuda_runtime.so | grep ' T mgpuLaunchKernel'
}

run_cases "$@"
