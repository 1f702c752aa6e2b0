"""LLVM's Fortran compiler. docs/flang.md describes it."""

load("lib/llvm.star", "ONE_STAGE", "llvm_build_root", "llvm_source")
load("lib/llvm_sdk.star", "llvm_sdk")

_shared_libs = option("shared_libs", default = False, help = "Make every library a shared one, which must name all the libraries that it uses.")
_gcc = option("compiler", default = "clang", choices = ["clang", "gcc"], help = "Build with clang and lld, or with GCC and GNU ld.") == "gcc"

flang = llvm_sdk(
    "flang",
    llvm_source(),
    projects = ["clang", "flang", "mlir"],
    generators = ["clang-tblgen", "llvm-min-tblgen", "llvm-tblgen", "mlir-tblgen"],
    # LLVM links each shared library with -z defs.
    defines = {"BUILD_SHARED_LIBS": _shared_libs, "LLVM_ENABLE_RUNTIMES": ["flang-rt"]},
    root = llvm_build_root(["g++"]),
    env = {"CC": "gcc", "CXX": "g++"} if _gcc else {},
    code = None if _gcc else ONE_STAGE,
)
