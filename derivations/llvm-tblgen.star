"""LLVM's table generator: a few hundred compiles of real LLVM source, each of them one step."""

load("lib/llvm.star", "llvm_build", "llvm_source")

llvm_tblgen = llvm_build("llvm-tblgen", llvm_source(), components = ["llvm-tblgen"], code = None)
