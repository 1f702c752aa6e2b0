#!/bin/sh
# Lowers a loop to MLIR's LLVM dialect, and checks that nothing else is left.
set -eu

/in/llvm/bin/mlir-opt /in/test/squares.mlir --lower-affine --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts -o /out/squares.mlir
cat /out/squares.mlir
grep -q 'llvm\.mul' /out/squares.mlir
grep -q 'llvm\.cond_br' /out/squares.mlir
if grep -E '\b(affine|arith|builtin|cf|func|scf)\.' /out/squares.mlir; then
    echo "error: those operations were not lowered" >&2
    exit 1
fi
