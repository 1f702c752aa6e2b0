"""An LLVM toolchain from source, trained on the Linux kernel. docs/clang.md describes it.

patched source -> (stage 1) -> instrumented -> training -> PGO and ThinLTO -> BOLT -> tests -> archive
lib/llvm_stages.star has the stages from `instrumented` to BOLT, and the options for them.
"""

load("clang/release.star", "archive", "boot_test", "passed", "split_symbols")
load("clang/training.star", "kernel_training")
load("lib/llvm.star", "llvm_build_root", "llvm_runtimes", "llvm_source", "llvm_suites")
load("lib/llvm_stages.star", "CPU", "SUMMARY", "llvm_bootstrap", "llvm_stages")
load("lib/mlgo.star", "USE_REGALLOC_MODEL", "mlgo")
load("lib/trees.star", "together")

_targets = option("targets", default = ["X86", "AArch64", "ARM"], help = "The back ends, as in LLVM_TARGETS_TO_BUILD.")
_vendor = option("vendor", default = "", help = "A name for the start of clang's and lld's --version.")
_release = option("release", default = "", help = "A label, such as a date, for --version and the archive's name.")
_components = option("components", default = [], help = "More to install, such as libclang, clang-format or llvm-cov.")
_speed_patches = option("speed_patches", default = True, help = "Apply cairn's own patches, which make clang parse C faster.")
_stage1 = option("stage1", default = False, help = "First build the compiler that builds the rest from the same source.")
_inliner = tree_option("mlgo_inliner", help = "A saved model to compile in, for -mllvm -enable-ml-inliner=release.")
_regalloc = tree_option("mlgo_regalloc", help = "A saved model to compile in, for -mllvm -regalloc-enable-advisor=release.")
_stage1_inliner = tree_option("stage1_mlgo_inliner", help = "Stage 1's, if not mlgo_inliner.")
_stage1_regalloc = tree_option("stage1_mlgo_regalloc", help = "Stage 1's, if not mlgo_regalloc. It guides the compiles of the later stages.")
_suites = option("suites", default = ["check-llvm", "check-clang", "check-lld"], help = "The test suites of clang-suites.")
_release_tests = option("release_tests", default = ["boot"], choices = ["boot", "suites"], help = "What clang-release waits for.")

if "X86" not in _targets and "all" not in _targets:
    fail("`targets` must include X86: the kernel's host programs and the tests are compiled for it")
if any([character in _vendor for character in ['"', "\\", ";", "$", "#", "\n"]]):
    fail("`vendor` passes through CMake into a C string, so it cannot hold a line break or any of \" \\ ; $ #")
if not all([character.isalnum() or character in "._+-" for character in _release.elems()]):
    fail("`release` goes into a file's name, so it can hold only letters, digits and . _ + -")
if (_stage1_inliner or _stage1_regalloc) and not _stage1:
    fail("stage1_mlgo_inliner and stage1_mlgo_regalloc need stage1=true")

_src = llvm_source()
_commit = _src.commit() or ""

_faster_src = patch(_src, derivation(
    name = "clang-speed-patches",
    root = debian(["coreutils", "dash", "patch", "sed"]),
    inputs = {"src": _src, "patches": local("../patches/clang-speed"), "run.sh": local("clang/speed-patches.sh")},
    script = "sh /in/run.sh",
)) if _speed_patches else _src

# clang, lld and the binary tools are one executable, bin/llvm, so that LTO and BOLT work on their shared code once.
_TOOLCHAIN = {
    "projects": ["clang", "lld", "polly"],
    "generators": ["clang-tblgen", "llvm-min-tblgen", "llvm-tblgen"],
    "after": 'ln -s llvm "/out/bin/clang-$(ls /out/lib/clang)"',
}
_DRIVER = {"LLVM_TOOL_LLVM_DRIVER_BUILD": True}
_COMPONENTS = [
    "clang",
    "clang-resource-headers",
    "lld",
    "llvm-ar",
    "llvm-cxxfilt",
    "llvm-driver",
    "llvm-dwp",
    "llvm-nm",
    "llvm-objcopy",
    "llvm-objdump",
    "llvm-profdata",
    "llvm-readobj",
    "llvm-size",
    "llvm-symbolizer",
]

_models = mlgo("clang-models", _inliner, _regalloc)
_stage1_models = mlgo("clang-stage1-models", _stage1_inliner or _inliner, _stage1_regalloc or _regalloc)

_bootstrap = together("clang-stage1", [
    llvm_bootstrap("clang-stage1", _faster_src, components = _COMPONENTS, defines = _DRIVER | _stage1_models.defines, inputs = _stage1_models.inputs, **_TOOLCHAIN),
    llvm_runtimes("clang-stage1-runtimes", _src, ["compiler-rt"], {"COMPILER_RT_BUILD_SANITIZERS": False, "COMPILER_RT_BUILD_MEMPROF": False}),
]) if _stage1 else None

_training = kernel_training(_targets, _bootstrap, [USE_REGALLOC_MODEL] if _regalloc else [])

_stages = llvm_stages(
    "clang",
    _faster_src,
    toolchain = _bootstrap,
    backends = _targets,
    components = _COMPONENTS + [component for component in _components if component not in _COMPONENTS],
    defines = _DRIVER | _models.defines,
    inputs = _models.inputs,
    codegen_flags = [USE_REGALLOC_MODEL] if _stage1 and (_stage1_regalloc or _regalloc) else [],
    version_defines = {"CLANG_VENDOR": _vendor, "LLD_VENDOR": _vendor, "LLVM_FORCE_VC_REPOSITORY": _release, "LLVM_FORCE_VC_REVISION": _commit},
    executable = "bin/llvm",
    workload = _training.workload,
    long_training = _training.is_long,
    **_TOOLCHAIN
)

# By the compiler that builds the stages, so without stage 1 a patch to clang does not rebuild them.
clang_runtimes = llvm_runtimes("clang-runtimes", _src, root = llvm_build_root(toolchain = _bootstrap))

clang_stage1 = _bootstrap
clang_plain = together("clang-plain", [_stages.plain, clang_runtimes])
clang_instrumented = _stages.instrumented
clang_pgo_profile = _stages.pgo_profile
clang_pgo = together("clang-pgo", [_stages.optimized, clang_runtimes])
clang_bolt_profile = _stages.bolt_profile

_split = split_symbols(_stages.final, "bin/llvm")
_reference = _stages.reference if _stages.reference != _stages.final else None

clang = together("clang", [_split.stripped, clang_runtimes] + _training.tests(_split.stripped, _reference))
clang_symbols = _split.symbols

clang_dist = archive(clang, CPU, _release, "targets: {}\noptions: {}".format(" ".join(_targets), SUMMARY))
clang_boot = boot_test(clang_dist, _training.source)
clang_suites = llvm_suites("clang-suites", _faster_src, _suites, projects = _TOOLCHAIN["projects"], backends = _targets)

clang_release = together("clang-release", [clang_dist] + [passed({"boot": clang_boot, "suites": clang_suites}[test]) for test in _release_tests])
