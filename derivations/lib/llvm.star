"""LLVM's source, and the one function that builds any part of it."""

load("cmake.star", "cmake", "cmake_root")
load("flags.star", "with_flags")

TRIPLE = "x86_64-unknown-linux-gnu"

_DEFINES = {
    # Up to LLVM 20, it needs the static analyser.
    "CLANG_ENABLE_ARCMT": False,
    "CLANG_ENABLE_STATIC_ANALYZER": False,
    "CLANG_PLUGIN_SUPPORT": False,
    "LLVM_APPEND_VC_REV": False,
    "LLVM_ENABLE_BINDINGS": False,
    "LLVM_ENABLE_LIBEDIT": False,
    "LLVM_ENABLE_LIBPFM": False,
    "LLVM_ENABLE_LIBXML2": False,
    "LLVM_ENABLE_WARNINGS": False,
    "LLVM_ENABLE_Z3_SOLVER": False,
    "LLVM_ENABLE_ZLIB": "FORCE_ON",
    "LLVM_ENABLE_ZSTD": "FORCE_ON",
    "LLVM_HOST_TRIPLE": TRIPLE,
    "LLVM_INCLUDE_BENCHMARKS": False,
    "LLVM_INCLUDE_DOCS": False,
    "LLVM_INCLUDE_EXAMPLES": False,
    "LLVM_INCLUDE_TESTS": False,
    "LLVM_INSTALL_UTILS": True,
}

# What is installed then needs no shared library but glibc's.
_STATIC_DEFINES = {"LLVM_USE_STATIC_ZSTD": True, "ZLIB_LIBRARY": "/usr/lib/x86_64-linux-gnu/libz.a"}
_STATIC_LDFLAGS = ["-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs=libz.a,--exclude-libs=libzstd.a"]

def llvm_build_root(packages = [], toolchain = None):
    """The root that LLVM is built in. The arguments are those of `llvm_root`."""
    return cmake_root(["bash", "libzstd-dev", "mold", "util-linux", "zlib1g-dev"] + packages, toolchain)

def patches_option():
    """The folder that `-D patches=` names, or the built-in one."""
    patches = tree_option("patches", help = "A folder of patches, in llvm/, linux/common/ and linux/<version>/.")
    for name in patches.local_names() if patches else []:
        is_text = name.upper().startswith((".", "COPYING", "LICEN", "README")) or name.endswith(".md")
        if not is_text and name not in ["clang-speed", "linux", "llvm"]:
            fail("nothing would apply `{}` in the folder of patches. Put those for any part of llvm-project in llvm/, and the kernel's in linux/common/".format(name))
    return patches or local("../../patches")

def llvm_source():
    """The tree that `-D llvm=` names, or the pinned one, after the patches of `-D patches=`."""
    source = tree_option(
        "llvm",
        help = "The LLVM source: a checkout, URL#sha256=HASH or git+URL#COMMIT. By default, the pinned release.",
    )
    return patch(source or debian_source("llvm-toolchain-22"), patches_option().path("llvm", optional = True))

def codegen(flags = [], lto = "off", link_flags = [], executable_flags = [], quick = False, inputs = {}):
    """What becomes of parsed code. Builds that differ only in this share their configuring and parsing.

    Args:
      flags: for the optimiser and the code generator, wherever they run: profiles, -mllvm=OPTION.
      lto: "off", "thin" or "full".
      link_flags: for the last link of every program and shared library.
      executable_flags: for the last link of programs only.
      quick: optimise as before a ThinLTO link, so that profiles fit one, but generate code as at -O0.
      inputs: what the flags refer to.
    """
    if lto not in ["off", "thin", "full"] or (quick and lto != "off"):
        fail("`lto` is off, thin or full, and off for a quick build, not {}".format(repr(lto)))
    return struct(
        inputs = inputs,
        env = with_flags(
            {"CODEGEN": "quick" if quick else lto},
            {"CODEGEN_FLAGS": flags, "LAST_LINK_FLAGS": link_flags, "EXECUTABLE_FLAGS": executable_flags},
        ),
    )

# Precompiled headers and one step for each compile, for a build that shares its parsing with no other.
ONE_STAGE = struct(inputs = {}, env = {"CODEGEN": "direct"})

def llvm_build(
        name,
        src,
        *,
        components = [],
        projects = [],
        backends = ["X86"],
        assertions = False,
        generators = None,
        code = codegen(),
        self_contained = True,
        defines = {},
        targets = ["install-distribution"],
        ldflags = [],
        ignore_sizes = True,
        root = None,
        inputs = {},
        env = {},
        before = "",
        after = "",
        **more):
    """Builds and installs `components`, and nothing that they do not need.

    Args:
      name: the derivation's name.
      src: the tree of llvm-project.
      components: what to install, as in LLVM_DISTRIBUTION_COMPONENTS.
      projects: as in LLVM_ENABLE_PROJECTS.
      backends: as in LLVM_TARGETS_TO_BUILD.
      assertions: whether LLVM checks its assertions.
      generators: a tree whose bin/ holds llvm-tblgen and the like, which are then not built again.
      code: from `codegen`, or ONE_STAGE. None runs CMake's commands as they are, with no precompiled header, as GCC needs.
      self_contained: link the C++ library, zlib and zstd statically. Shared libraries that work together must not each have a copy.
      defines: more defines, which override these.
      targets: ninja targets to build instead of installing. `keep` puts what they make into the output.
      ldflags, ignore_sizes, root, inputs, env, before, after, **more: as for `cmake`.
    """
    base = _DEFINES | (_STATIC_DEFINES if self_contained else {}) | {
        "LLVM_DISTRIBUTION_COMPONENTS": components,
        "LLVM_ENABLE_ASSERTIONS": assertions,
        "LLVM_ENABLE_PROJECTS": projects,
        "LLVM_TARGETS_TO_BUILD": backends,
    }
    if generators:
        base["LLVM_NATIVE_TOOL_DIR"] = "/in/generators/bin"
        inputs = inputs | {"generators": generators}
    hooks = {"before": before, "after": after}
    if code:
        base["CAIRN_COMPILE_LAUNCHER"] = "bash /in/llvm/compile.sh"
        base["CAIRN_LINK_LAUNCHER"] = "bash /in/llvm/link.sh"
        inputs = inputs | code.inputs | {"llvm": local("llvm")}
        env = env | code.env
        hooks = {
            "first": ". /in/llvm/functions.sh\nmove_flags_to_file",
            "before": (before and before + "\n") + "generate_headers " + shell_quote(targets),
            "after": "fill_thin_archives\n" + after,
        }
    return cmake(
        name,
        src,
        folder = "llvm",
        defines = base | defines,
        targets = targets,
        ldflags = (_STATIC_LDFLAGS if self_contained else []) + ldflags,
        ignore_sizes = ignore_sizes,
        root = root or llvm_build_root(),
        inputs = inputs,
        env = env,
        **(hooks | more)
    )

def llvm_suites(name, src, suites, **build):
    """Builds with assertions, and runs LLVM's own tests. `suites` are ninja targets, such as check-clang. The output is empty."""
    return llvm_build(
        name,
        src,
        targets = suites,
        assertions = True,
        defines = {"LLVM_INCLUDE_TESTS": True, "LLVM_LIT_ARGS": "--succinct --verbose --no-progress-bar"},
        # A test run is no step: it has many processes of its own, and must really happen.
        before = "sed -i '/^  COMMAND = .*llvm-lit /s/= cairn-step /= /' build.ninja",
        **build
    )

def llvm_runtimes(name, src, runtimes = ["compiler-rt", "openmp"], defines = {}, root = None):
    """Builds `runtimes` with the root's compiler, laid out to merge with a clang from the same source."""
    return cmake(
        name,
        src,
        folder = "runtimes",
        defines = {
            "CMAKE_ASM_COMPILER_TARGET": TRIPLE,
            "CMAKE_CXX_COMPILER_TARGET": TRIPLE,
            "CMAKE_C_COMPILER_TARGET": TRIPLE,
            "CMAKE_SKIP_RPATH": True,
            "COMPILER_RT_BUILD_LIBFUZZER": False,
            "COMPILER_RT_BUILD_ORC": False,
            "COMPILER_RT_BUILD_XRAY": False,
            "COMPILER_RT_DEFAULT_TARGET_ONLY": True,
            "COMPILER_RT_INSTALL_PATH:PATH": "/out/resources",
            "LIBOMP_INSTALL_ALIASES": False,
            "LIBOMP_OMPD_SUPPORT": False,
            "LLVM_DEFAULT_TARGET_TRIPLE": TRIPLE,
            "LLVM_ENABLE_PER_TARGET_RUNTIME_DIR": True,
            "LLVM_ENABLE_RUNTIMES": runtimes,
            "LLVM_INCLUDE_DOCS": False,
            "LLVM_INCLUDE_TESTS": False,
            "OPENMP_ENABLE_OMPT_TOOLS": False,
        } | defines,
        root = root or llvm_build_root(),
        after = """
            major=$(sed -n 's/^ *set(LLVM_VERSION_MAJOR \\([0-9]*\\))$/\\1/p' /in/src/cmake/Modules/LLVMVersion.cmake)
            mkdir -p /out/include /out/resources/include /out/lib/clang/$major
            find /out/include -maxdepth 1 -name 'omp*.h' -exec mv -t /out/resources/include {} +
            rmdir --ignore-fail-on-non-empty /out/include
            cp -a /out/resources/. /out/lib/clang/$major
            rm -r /out/resources
        """,
    )
