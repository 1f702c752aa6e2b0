"""Builds a CMake project with ninja. Configuring, and every compile, link and generator, is a step."""

load("flags.star", "check_flags", "with_flags")
load("roots.star", "llvm_root")

_DEFINES = {
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_INSTALL_LIBDIR": "lib",
    "CMAKE_INSTALL_PREFIX": "/out",
    "CMAKE_INSTALL_RPATH": "$ORIGIN/../lib",
    "CMAKE_PROJECT_TOP_LEVEL_INCLUDES": "/in/cmake/steps.cmake",
    # The build folder is never used twice, and replayed files have times in no particular order.
    "CMAKE_SUPPRESS_REGENERATION": True,
    "CAIRN_COMPILE_LAUNCHER": "cairn-step",
    "CAIRN_LINK_LAUNCHER": "cairn-step",
}

def cmake_root(packages = [], toolchain = None):
    """`llvm_root` with CMake, ninja and Python."""
    return llvm_root(["cmake", "ninja-build", "python3"] + packages, toolchain)

def _define(name, value):
    if type(value) == "bool":
        value = "ON" if value else "OFF"
    elif type(value) in ["list", "tuple"]:
        value = ";".join(value)
    elif type(value) not in ["string", "int"]:
        fail("the define {} must be a string, a number, a bool or a list, not a {}".format(name, type(value)))
    return "-D{}={}".format(name, value)

def cmake(
        name,
        src,
        *,
        folder = ".",
        defines = {},
        targets = ["install"],
        keep = [],
        cflags = [],
        ldflags = [],
        arguments = [],
        link_memory = None,
        ignore_sizes = False,
        root = None,
        inputs = {},
        env = {},
        first = "",
        before = "",
        after = "",
        derive = derivation,
        **more):
    """Configures `src`, builds `targets`, and yields what they install and what `keep` names.

    Args:
      name: the derivation's name.
      src: the source tree, which the build sees as /in/src.
      folder: where in `src` the top CMakeLists.txt is.
      defines: cache variables. A bool becomes ON or OFF, and a list is joined with semicolons.
      targets: ninja targets.
      keep: paths in the build folder, to copy to the same paths in the output.
      cflags: flags for C, C++ and assembly.
      ldflags: flags for every link.
      arguments: more arguments for cmake, after the defines.
      link_memory: what one link may need, such as "4G", so that too many do not run at once.
      ignore_sizes: the project does not use file(SIZE) on its sources, so an edit to one need not configure it again.
      root: a tree from `cmake_root`, for more packages.
      inputs: more inputs.
      env: more environment. CC and CXX choose the compilers.
      first: shell commands to run before configuring.
      before: shell commands to run between configuring and building. `build TARGET...` runs ninja.
      after: shell commands to run last.
      derive: called in place of `derivation`, to add to its arguments.
      **more: passed to `derivation`.
    """
    for taken in ["src", "cmake"]:
        if taken in inputs:
            fail("cmake() cannot have an input named {}: it uses that name".format(taken))
    if type(targets) != "list" or not targets:
        fail("`targets` must be a list of at least one ninja target")
    launcher = {"CAIRN_LINK_LAUNCHER": "cairn-step " + shell_quote("--memory=" + link_memory)} if link_memory else {}
    defined = [_define(key, value) for key, value in (_DEFINES | launcher | defines).items()]
    lines = [
        ". /in/cmake/functions.sh",
        first,
        "configure " + shell_quote(["/in/src/" + folder] + (["--ignore-sizes"] if ignore_sizes else [])),
        before,
        "build " + shell_quote(targets),
        "cp -a --parents -- {} /out".format(shell_quote(keep)) if keep else "",
        after,
    ]
    return derive(
        name = name,
        root = root or cmake_root(),
        inputs = inputs | {"src": src, "cmake": local("cmake")},
        env = with_flags(
            {"CC": "clang", "CXX": "clang++"} | env | {"CMAKEFLAGS": shell_quote(check_flags(defined + arguments))},
            {"CFLAGS": cflags, "CXXFLAGS": cflags, "ASMFLAGS": cflags, "LDFLAGS": ldflags},
        ),
        script = "\n".join([line for line in lines if line]),
        **more
    )
