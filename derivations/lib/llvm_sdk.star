"""A one-stage build of LLVM's libraries and tools to develop against, under the options that such recipes share."""

load("llvm.star", "ONE_STAGE", "llvm_build")
load("trees.star", "together")

_debug = option("debug", default = False, help = "Build with debug information and no optimisation.")
_assertions = option("assertions", default = True, help = "Keep LLVM's assertions.")
_ninja_targets = option("ninja_targets", default = [], help = "Build these in place of everything. The output is what they install, as install-mlir-opt does.")
_cflags = option("cflags", default = [], help = "More compile flags.")
_cmake_flags = option("cmake_flags", default = [], help = "More arguments for CMake.")

# Those of LLVM, clang and MLIR.
GENERATORS = ["clang-tblgen", "llvm-min-tblgen", "llvm-tblgen", "mlir-tblgen"]

def llvm_sdk(name, src, *, projects, generators, runtimes = None, defines = {}, code = ONE_STAGE, **build):
    """Builds and installs `projects` whole, or what `-D ninja_targets=` names.

    Args:
      name: the derivation's name.
      src: the tree of llvm-project.
      projects: as in LLVM_ENABLE_PROJECTS.
      generators: the table generators to build first, optimised, when the rest is not.
      runtimes: a tree to add to a whole build.
      defines, code, **build: as for `llvm_build`.
    """

    # With the flags of clang's own generators, whose steps then serve here too.
    optimized = llvm_build(
        name + "-generators",
        src,
        projects = projects,
        targets = generators,
        keep = ["bin/" + tool for tool in generators],
        cflags = ["-march=x86-64", "-fno-pie"],
        ldflags = ["-no-pie"],
        defines = {"LLVM_ENABLE_PIC": False},
    )
    built = llvm_build(
        name,
        src,
        projects = projects,
        assertions = _assertions,
        generators = optimized if _debug else None,
        code = code,
        self_contained = False,
        defines = {"CMAKE_BUILD_TYPE": "Debug" if _debug else "Release", "LLVM_INSTALL_UTILS": False} | defines,
        targets = _ninja_targets or ["install"],
        cflags = _cflags,
        arguments = _cmake_flags,
        **build
    )
    return built if _ninja_targets or not runtimes else together(name, [built, runtimes])
