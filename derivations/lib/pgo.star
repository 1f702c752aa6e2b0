"""Profile-guided optimisation, with LLVM's IR instrumentation, of any C, C++ or Fortran program."""

load("flags.star", "with_flags")
load("training.star", "train")

# The environment variables through which a build takes its flags, unless it names others.
_VARIABLES = ["CFLAGS", "CXXFLAGS", "LDFLAGS"]

# Where training collects them.
RAW_PROFILES = "/dev/shm/raw"

def _derivation(name, build, flags, variables, inputs = {}):
    env = with_flags(build.get("env", {}), {variable: flags for variable in variables})
    return derivation(**(build | {"name": name, "env": env, "inputs": build.get("inputs", {}) | inputs}))

def pgo_instrument(name, build, flags = [], variables = _VARIABLES, fortran = False):
    """Builds a program that writes a raw profile under `pgo_train`."""

    # flang takes no folder here.
    generate = "-fprofile-generate" if fortran else "-fprofile-generate=" + RAW_PROFILES
    return _derivation(name, build, flags + [generate], variables + (["FFLAGS"] if fortran else []))

def pgo_train(name, instrumented, workload, fortran = False):
    """Returns what `train` does; `merged` is the .profdata file."""
    folder = {"LLVM_PROFILE_FILE": RAW_PROFILES + "/%m.profraw"} if fortran else {}
    workload = struct(shards = workload.shards, root = workload.root, inputs = workload.inputs, env = workload.env | folder)
    return train(name, instrumented, workload, local("pgo/merge.sh"))

def pgo_optimize(name, build, profile, flags = [], variables = _VARIABLES, fortran = False):
    """Builds a program with `profile`, and fails if that does not fit most of its functions."""

    # The warnings that pgo/use.sh counts.
    warn = ["-mllvm", "-pgo-warn-missing-function", "-Qunused-arguments"] if fortran else [
        "-Wbackend-plugin",
        "-Wno-error=backend-plugin",
        "-Xclang=-mllvm",
        "-Xclang=-pgo-warn-missing-function",
        "-Xclang=-mllvm",
        "-Xclang=-no-pgo-warn-mismatch-comdat-weak=false",
    ]
    return _derivation(
        name,
        build | {"script": "sh /in/pgo-use.sh " + shell_quote(build["script"])},
        flags + ["-fprofile-use=/in/pgo-profile"] + warn,
        variables + (["FFLAGS"] if fortran else []),
        {"pgo-profile": profile, "pgo-use.sh": local("pgo/use.sh")},
    )

def pgo(name, build, workload, profile = None, optimized_flags = [], fortran = False):
    """Instruments, trains and rebuilds a program. Returns struct(instrumented, training, profile, optimized).

    Args:
      name: the start of each derivation's name.
      build: the arguments of `derivation` but for `name`, as a dict. Its root comes from `llvm_root`.
        Its script must pass CFLAGS or CXXFLAGS, and LDFLAGS, to clang, and leave the program unstripped.
      workload: from `workload` in training.star.
      profile: a .profdata file to use in place of training.
      optimized_flags: more compile and link flags for the last build alone, such as -flto=thin.
      fortran: use flags that flang accepts as well as clang, and put them in FFLAGS too.
    """
    instrumented = pgo_instrument(name + "-pgo-instrumented", build, fortran = fortran)
    training = pgo_train(name + "-pgo-profile", instrumented, workload, fortran)
    profile = profile or training.merged
    return struct(
        instrumented = instrumented,
        training = training,
        profile = profile,
        optimized = pgo_optimize(name + "-pgo", build, profile, optimized_flags, fortran = fortran),
    )
