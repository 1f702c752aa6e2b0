"""LLVM with MLIR, clang, OpenMP and compiler-rt, to build a compiler on. docs/mlir.md describes it."""

load("lib/llvm.star", "llvm_build_root", "llvm_runtimes", "llvm_source")
load("lib/llvm_sdk.star", "GENERATORS", "llvm_sdk")
load("lib/wheels.star", "with_wheels")

_backend = option("backend", default = "cpu", choices = ["cpu", "gpu"], help = "gpu adds the NVPTX back end.")
_cuda = tree_option("cuda", help = "A CUDA toolkit, with bin/nvcc, to build MLIR's CUDA runner with.")
_rtti = option("rtti", default = True, help = "Keep C++ type information, without which code that has it cannot derive from LLVM's classes.")
_python = option("python_bindings", default = True, help = "Build MLIR's Python package, for Debian's Python.")

if _cuda and _backend != "gpu":
    fail("`cuda` needs backend=gpu")
if _python and not _rtti:
    fail("the Python bindings need `rtti`: give python_bindings=false as well")

_src = llvm_source()

# One root for all options, so that one set of pins serves. nvcc needs GCC.
_root = llvm_build_root(["g++", "python3-dev", "python3-numpy", "python3-typing-extensions", "python3-yaml"])
_NANOBIND = {"nanobind-2.9.2-py3-none-any.whl": "c37957ffd5eac7eda349cff3622ecd32e5ee1244ecc912c99b5bc8188bafd16e"}

llvm_mlir = llvm_sdk(
    "llvm-mlir",
    _src,
    projects = ["clang", "mlir"],
    backends = ["X86"] + (["NVPTX"] if _backend == "gpu" else []),
    generators = GENERATORS,
    runtimes = llvm_runtimes("llvm-mlir-runtimes", _src),
    root = with_wheels(_root, _NANOBIND) if _python else _root,
    inputs = {"cuda": _cuda} if _cuda else {},
    defines = {"LLVM_ENABLE_RTTI": _rtti, "MLIR_ENABLE_BINDINGS_PYTHON": _python} | (
        {"CMAKE_CUDA_COMPILER": "/in/cuda/bin/nvcc", "MLIR_ENABLE_CUDA_RUNNER": True} if _cuda else {}
    ),
)

llvm_mlir_test = derivation(
    name = "llvm-mlir-test",
    root = _root,
    inputs = {"llvm": llvm_mlir, "test": local("llvm-mlir")},
    script = "sh /in/test/lower.sh",
)
