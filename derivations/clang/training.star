"""What clang is trained and tested on: files from across a configured kernel."""

load("../lib/flags.star", "check_flags")
load("../lib/linux.star", "LINUX", "build_kernel", "configure_kernel", "kernel_inputs")
load("../lib/llvm.star", "patches_option")
load("../lib/roots.star", "llvm_root")
load("../lib/training.star", "for_each_line", "workload")

_BACKENDS = {"x86_64": "X86", "arm64": "AArch64"}

_linux = tree_option("linux", help = "The kernel to train on: a checkout, URL#sha256=HASH or git+URL#COMMIT. By default, the pinned release.")
_train = option("train", default = "sample", choices = ["sample", "full"], help = "Train on a fixed sample of the kernel's files, or on all.")
_arches = option("train_arches", default = [], choices = list(_BACKENDS), help = "The kernels to train on. By default, those that `targets` can compile.")
_flags = option("train_flags", default = [], help = "More flags for the kernel's files, such as -O3.")
_config = tree_option("train_config", help = "A kernel .config to train on, in place of defconfig.")
_workload = tree_option("train_workload", help = "A folder with a train.sh to train on, in place of the kernel.")

_SHARDS = 12

# How many files, and how many in one command. Its raw profiles, about 100 MB a file, are in memory together.
_FILES, _PER_COMMAND = {"sample": (60, 5), "full": (0, 10)}[_train]

# Its seed is drawn afresh whenever a kernel is configured.
_NO_RANDOM_LAYOUT = ["# CONFIG_RANDSTRUCT_FULL is not set", "CONFIG_RANDSTRUCT_NONE=y"]

def _source():
    source, patches = _linux or LINUX, patches_option().path("linux", optional = True)
    versioned = derivation(
        name = "linux-patches",
        root = llvm_root(),
        inputs = {"Makefile": source.path("Makefile"), "patches": patches, "run.sh": local("version-patches.sh")},
        script = "sh /in/run.sh",
    )
    return patch(source, [patches.path("common", optional = True), versioned.path("series"), versioned.path("release")])

def _choose(arch, source, configured):
    return derivation(
        name = "linux-{}-files".format(arch),
        root = llvm_root(),
        inputs = kernel_inputs({"kernel": configured}, source) | {"choose.sh": local("choose.sh")},
        script = "sh /in/choose.sh {} {} {}".format(_SHARDS, _FILES, _PER_COMMAND),
    )

def _compile(toolchain, arch):
    return "sh /in/sample.sh {} /in/{}".format(toolchain, arch)

def kernel_training(targets, toolchain, flags):
    """Returns struct(source, workload, is_long, tests). `tests(final, reference)` gives derivations with empty outputs; `reference` may be None."""
    possible = [arch for arch, backend in _BACKENDS.items() if backend in targets or "all" in targets]
    arches = _arches or possible
    for arch in arches:
        if arch not in possible:
            fail("training on {} needs {} in `targets`".format(arch, _BACKENDS[arch]))
    if _config and len(arches) > 1:
        fail("a kernel configuration is for one architecture: name it with -D train_arches=")

    source = _source()
    config = {"config": _config, "settings": _NO_RANDOM_LAYOUT} if _config else {}
    kernels = {arch: configure_kernel("linux-" + arch, source, arch, **config) for arch in arches}
    inputs = kernel_inputs(kernels, source) | {arch + "-files": _choose(arch, source, kernels[arch]) for arch in arches}

    # A newer compiler warns of more than a kernel was written for.
    env = {"LINUX": "/in/linux", "KCFLAGS": " ".join(check_flags(["-Wno-error"] + flags + _flags))}
    root = llvm_root(toolchain = toolchain)

    if _workload:
        training = workload(["PATH=/in/program/bin:$PATH sh /in/workload/train.sh"], root = root, inputs = {"workload": _workload})
    else:
        commands = [
            for_each_line("/in/{}-files/{}".format(arch, shard), _compile("/in/program", arch))
            for arch in arches
            for shard in range(_SHARDS)
        ]
        training = workload(
            commands + ["sh /in/beyond/train.sh"],
            shards = _SHARDS,
            root = root,
            inputs = inputs | {"beyond": local("beyond")},
            env = env,
        )

    def tests(final, reference):
        same_bytes = derivation(
            name = "clang-test-same-bytes",
            root = llvm_root(),
            inputs = inputs | {"final": final, "reference": reference},
            # Only the final build has the whole version text, so neither may write its own.
            env = env | {"KCFLAGS": env["KCFLAGS"] + " -fno-ident -g0", "LLD_VERSION": "LLD", "LLVM_PROFILE_FILE": "/dev/null"},
            script = "\n".join([
                "mkdir work; (cd work; {0} $(cat /in/{2}-files/test)); mv work {1}-{2}".format(_compile("/in/" + side, arch), side, arch)
                for arch in arches
                for side in ["reference", "final"]
            ] + ["diff -r reference-{0} final-{0}".format(arch) for arch in arches]),
            memory = "2G",
        )
        links = derivation(
            name = "clang-test-kernel",
            root = llvm_root(),
            inputs = {"kernel": build_kernel("clang-test-linux", final, source, arches[0], "tinyconfig", link_only = True)},
            script = "llvm-nm /in/kernel/vmlinux | grep ' T start_kernel$'",
        )
        return [links] + ([same_bytes] if reference else [])

    return struct(source = source, workload = training, is_long = _train == "full" or bool(_workload), tests = tests)
