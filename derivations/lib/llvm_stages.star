"""Takes an LLVM program through PGO, LTO and BOLT, as the options here say."""

load("allocators.star", "ALLOCATORS")
load("bolt.star", "BOLT_FLAGS", "BOLT_LDFLAGS", "bolt")
load("bolt_perf.star", "bolt_perf_profile")
load("llvm.star", "codegen", "llvm_build", "llvm_build_root")
load("pgo.star", "RAW_PROFILES", "pgo_instrument", "pgo_optimize", "pgo_train")

_all_opts = option("all_opts", default = False, help = "Make polly, extra_passes and cpu=x86-64-v3 the defaults.")
_lto = option("lto", default = "thin", choices = ["thin", "full", "off"], help = "Link-time optimisation.")
_pgo = option("pgo", default = True, help = "Optimise with a profile from an instrumented build.")
_cspgo = option("cspgo", default = False, help = "Add a context-sensitive profile, from one more instrumented build.")
_pgo_profile = tree_option("pgo_profile", help = "A .profdata file to use in place of PGO training.")
_bolt = option(
    "bolt",
    default = "instrument",
    choices = ["instrument", "perf", "off"],
    help = "How BOLT gets its profile. perf needs a CPU that records branches, and is not reproducible.",
)
_bolt_flags = option("bolt_flags", default = BOLT_FLAGS + ["--hugify"], help = "llvm-bolt's optimisation flags.")
_bolt_profile = tree_option("bolt_profile", help = "An .fdata file to use in place of BOLT training.")
_polly = option("polly", default = _all_opts, help = "Optimise loops with Polly.")
_extra_passes = option("extra_passes", default = _all_opts, help = "Run optimisations that LLVM leaves off by default.")
CPU = option("cpu", default = "x86-64-v3" if _all_opts else "x86-64", help = "The oldest CPU that must run the result, as for -march.")
_linker = option("linker", default = "lld", choices = ["lld", "mold"], help = "The linker that links the result.")
_allocator = option("allocator", default = "jemalloc", choices = list(ALLOCATORS) + ["system"], help = "The result's malloc.")
_assertions = option("assertions", default = False, help = "Keep LLVM's assertions, as when hunting a bug with clang-plain.")
_cflags = option("cflags", default = [], help = "More compile flags, for every stage.")
_ldflags = option("ldflags", default = [], help = "More flags for the link of the result.")
_cmake_flags = option("cmake_flags", default = [], help = "More arguments for CMake, such as -DLLVM_ENABLE_RTTI=ON.")

if not _pgo and (_cspgo or _pgo_profile):
    fail("cspgo and pgo_profile need pgo=true")
if _bolt == "off" and _bolt_profile:
    fail("bolt_profile has no use with bolt=off")

SUMMARY = "lto={} pgo={} cspgo={} bolt={} polly={} extra_passes={} allocator={} assertions={}".format(
    *[str(value).lower() for value in [_lto, _pgo, _cspgo, _bolt, _polly, _extra_passes, _allocator, _assertions]]
)

_POLLY = ["-polly"] + ["-polly-" + name for name in [
    "ast-use-context",
    "dependences-computeout=0",
    "invariant-load-hoisting",
    "loopfusion-greedy",
    "optimizer=isl",
    "postopts",
    "reschedule",
    "run-dce",
    "tiling",
    "vectorizer=stripmine",
]]

_EXTRA_PASSES = [
    "-adce-remove-loops",
    "-aggressive-ext-opt",
    "-enable-cond-stores-vec",
    "-enable-dfa-jump-thread",
    "-enable-ext-tsp-block-placement",
    "-enable-gvn-hoist",
    "-enable-interleaved-mem-accesses",
    "-enable-loop-distribute",
    "-enable-loop-flatten",
    "-enable-loopinterchange",
    "-enable-masked-interleaved-mem-accesses",
    "-enable-unroll-and-jam",
    "-extra-vectorizer-passes",
    "-slp-vectorize-hor-store",
    "-unroll-runtime-multi-exit",
    "-vectorizer-maximize-bandwidth",
]

_SHARED_LIBRARIES = ["LLVM", "LTO", "Remarks", "clang-cpp", "libclang"]

# The default of one would lose most targets of the virtual calls in a compiler.
_COUNTERS = ["-mllvm=-vp-counters-per-site=6"]

# mold 1.10 crashes when it must emit the relocations of the static C++ library and also drop unused sections.
_FOR_BOLT = BOLT_LDFLAGS + (["-Wl,--no-gc-sections"] if _linker == "mold" else [])

def _common(name, src, *, components, defines, generators, toolchain = None, cpu = "x86-64", more_cflags = [], **build):
    """The arguments of `llvm_build` that parsing depends on, which are therefore the same in every stage."""
    shared = any([component in _SHARED_LIBRARIES for component in components])
    common = dict(
        src = src,
        root = llvm_build_root(toolchain = toolchain),
        components = components,
        # As one word, an option for LLVM itself can be passed on to the linker.
        cflags = ["-march=" + cpu, "-fPIC" if shared else "-fno-pie"] + " ".join(more_cflags).replace("-mllvm ", "-mllvm=").split(),
        ldflags = [] if shared else ["-no-pie"],
        defines = {"CMAKE_SKIP_RPATH": not shared, "LLVM_BUILD_LLVM_DYLIB": "LLVM" in components, "LLVM_ENABLE_PIC": shared} | defines,
    ) | build
    if generators:
        only = {"targets": generators, "keep": ["bin/" + tool for tool in generators], "after": ""}
        common["generators"] = llvm_build(name + "-generators", **(common | only))
    return common

def _code(malloc, executable_flags = [], **more):
    return codegen(
        executable_flags = ["-no-pie"] + (["/in/allocator.o"] if malloc else []) + executable_flags,
        inputs = {"allocator.o": malloc} if malloc else {},
        **more
    )

def _final_code(lto, flags = [], link_flags = []):
    passes = (_POLLY if _polly else []) + (_EXTRA_PASSES if _extra_passes else [])
    return _code(
        ALLOCATORS.get(_allocator),
        link_flags,
        flags = ["-mllvm=" + name for name in passes] + flags,
        lto = lto,
        link_flags = ["-fuse-ld=" + _linker, "-Wl,-z,now,--as-needed,--build-id=sha1"] + _ldflags,
    )

def llvm_bootstrap(name, src, *, components, generators = [], defines = {}, **build):
    """A compiler to build the stages with. It is `plain` under the default options, whatever they are now, so changing one keeps it."""
    common = _common(name, src, components = components, defines = defines, generators = generators, **build)
    return llvm_build(name, code = _code(ALLOCATORS["jemalloc"]), **common)

def _instrumenting(name, **build):
    return pgo_instrument(name, build, variables = ["CODEGEN_FLAGS"])

def _using(profile, name, **build):
    return pgo_optimize(name, build, profile, variables = ["CODEGEN_FLAGS"])

def _merged(name, profiles, root):
    return derivation(
        name = name,
        root = root,
        inputs = profiles | {"merge.sh": local("pgo/merge.sh")},
        script = "sh /in/merge.sh /out/profile " + shell_quote(["/in/" + input for input in profiles]),
        memory = "2G",
    ).path("profile")

def llvm_stages(name, src, *, components, executable, workload, long_training = False, generators = [], toolchain = None, codegen_flags = [], defines = {}, version_defines = {}, **build):
    """Returns struct(plain, instrumented, pgo_profile, optimized, bolt_profile, final, reference).

    A stage that the options leave out is None. `optimized` is before BOLT. `reference` is the least
    optimised build on the way to `final`, to compare its behaviour with.

    Args:
      name: the start of each derivation's name.
      src: the tree of llvm-project.
      components: what to install.
      executable: the installed path of the program for BOLT.
      workload: from `workload` in training.star.
      long_training: generate good code for the instrumented build, which then takes longer to build than a short training saves.
      generators: table generators to build once for all stages.
      toolchain: a tree with the clang and lld to build with, in place of Debian's.
      codegen_flags: for that toolchain's code generator, in the optimised stages.
      version_defines: defines that only change what --version says. They reach the last stage alone, so they repeat no training.
      defines, **build: as for `llvm_build`.
    """
    common = _common(
        name,
        src,
        components = components,
        defines = defines,
        generators = generators,
        toolchain = toolchain,
        cpu = CPU,
        more_cflags = _cflags,
        **({"assertions": _assertions, "arguments": _cmake_flags} | build)
    )
    stage = partial(llvm_build, **common)
    last_stage = partial(llvm_build, **(common | {"defines": common["defines"] | {key: text for key, text in version_defines.items() if text}}))

    instrumented, profile = None, _pgo_profile
    if _pgo and not profile:
        code = codegen(flags = _COUNTERS, quick = not long_training)
        instrumented = stage(name + "-instrumented", code = code, derive = _instrumenting)
        profile = pgo_train(name + "-pgo-profile", instrumented, workload).merged
        if _cspgo:
            code = _final_code(_lto, codegen_flags + _COUNTERS + ["-fcs-profile-generate=" + RAW_PROFILES])
            second = stage(name + "-cs-instrumented", code = code, derive = partial(_using, profile))
            context = pgo_train(name + "-cs-profile", second, workload).merged
            profile = _merged(name + "-cspgo-profile", {"first-profile": profile, "cs-profile": context}, workload.root)

    optimized = last_stage(
        name + "-pgo",
        code = _final_code(_lto, codegen_flags, link_flags = [] if _bolt == "off" else _FOR_BOLT),
        derive = partial(_using, profile) if profile else derivation,
    )

    layout = struct(profile = None, optimized = optimized)
    if _bolt != "off":
        sampled = bolt_perf_profile(name + "-bolt-profile", optimized, executable, workload) if _bolt == "perf" else None
        layout = bolt(name, optimized, executable, workload, flags = _bolt_flags, profile = _bolt_profile or sampled, memory = "6G")

    return struct(
        plain = last_stage(name + "-plain", code = _final_code("off", codegen_flags)),
        instrumented = instrumented,
        pgo_profile = profile,
        optimized = optimized,
        bolt_profile = layout.profile,
        final = layout.optimized,
        reference = instrumented or optimized,
    )
