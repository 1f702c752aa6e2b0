"""LLVM's Fortran compiler. docs/flang.md describes it."""

load("lib/llvm.star", "llvm_build_root", "llvm_source")
load("lib/llvm_sdk.star", "GENERATORS", "llvm_sdk")

_shared_libs = option("shared_libs", default = False, help = "Make every library a shared one, which must name all the libraries that it uses.")
_gcc = option("compiler", default = "clang", choices = ["clang", "gcc"], help = "Build with clang and lld, or with GCC and GNU ld.") == "gcc"

# Precompiled headers are clang's, and would add references of their own to what -z defs checks.
_AS_THEY_ARE = {"code": None, "link_memory": "3G"}
_is_plain = _gcc or _shared_libs

flang = llvm_sdk(
    "flang",
    llvm_source(),
    projects = ["clang", "flang", "mlir"],
    generators = GENERATORS,
    # LLVM links each shared library with -z defs.
    defines = {"BUILD_SHARED_LIBS": _shared_libs, "LLVM_ENABLE_RUNTIMES": ["flang-rt"]} | (
        {"CAIRN_COMPILE_LAUNCHER": "cairn-step --memory=2G"} if _is_plain else {}
    ),
    root = llvm_build_root(["g++"]),
    env = {"CC": "gcc", "CXX": "g++"} if _gcc else {},
    **(_AS_THEY_ARE if _is_plain else {})
)
