"""MLIR's Python package parses and lowers a module: `cairn build tests/mlir/build.star:imported -D llvm=result`."""

load("@cairn//lib/llvm.star", "llvm_build_root")

imported = derivation(
    name = "mlir-python-test",
    root = llvm_build_root(),
    inputs = {
        "llvm": tree_option("llvm", help = "A build of llvm-mlir.") or fail("give -D llvm="),
        "squares.mlir": local("../../derivations/llvm-mlir/squares.mlir"),
        "lower.py": local("lower.py"),
    },
    env = {"PYTHONPATH": "/in/llvm/python_packages/mlir_core"},
    script = "python3 /in/lower.py",
)
