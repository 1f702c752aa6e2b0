from pathlib import Path

from mlir.ir import Context, Module
from mlir.passmanager import PassManager

with Context():
    module = Module.parse(Path("/in/squares.mlir").read_text())
    PassManager.parse("builtin.module(lower-affine,convert-scf-to-cf,convert-to-llvm)").run(module.operation)
    print(module)
    assert "llvm.mul" in str(module) and "affine." not in str(module)
