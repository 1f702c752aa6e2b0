"""Post-link optimisation, with BOLT, of any dynamically linked x86-64 executable."""

load("roots.star", "BOOTSTRAP", "llvm_root")
load("training.star", "train")

# What the executable must be linked with.
BOLT_LDFLAGS = ["-Wl,--emit-relocs"]

BOLT_FLAGS = [
    "--reorder-blocks=ext-tsp",
    "--reorder-functions=cdsort",
    "--split-functions",
    "--split-all-cold",
    "--split-eh",
] + (["--icf=safe"] if BOOTSTRAP >= 20 else []) + ["--plt=hot"]

def bolt(name, program, executable, workload, flags = BOLT_FLAGS, profile = None, memory = "4G"):
    """Lays out one executable by how a workload runs it. Returns struct(instrumented, training, profile, optimized).

    `optimized` is `program` with the executable replaced.

    Args:
      name: the start of each derivation's name.
      program: a tree.
      executable: the path in `program` of a file linked with BOLT_LDFLAGS, and not stripped.
      workload: from `workload` in training.star.
      flags: llvm-bolt's optimisation flags.
      profile: an .fdata file to use in place of training.
      memory: what llvm-bolt will need, for the scheduler.
    """

    def rewrite(stage, script, inputs, env = {}, cores = 1):
        return derivation(
            name = name + stage,
            root = llvm_root(),
            inputs = inputs | {"program": program, "run.sh": script, "replace.sh": local("bolt/replace.sh")},
            env = env,
            script = "sh /in/replace.sh " + shell_quote(executable),
            cores = cores,
            memory = memory,
            timeout = "2h",
        )

    # Instrumenting takes memory in proportion to the code, so only what the workload executes is.
    functions = train(name + "-bolt-functions", program, workload, local("bolt/merge-functions.sh"), watch = executable)
    instrumented = rewrite("-bolt-instrumented", local("bolt/instrument.sh"), {"functions": functions.merged})
    training = train(name + "-bolt-profile", instrumented, workload, local("bolt/merge-counts.sh"))
    profile = profile or training.merged
    return struct(
        instrumented = instrumented,
        training = training,
        profile = profile,
        optimized = rewrite("-bolt", local("bolt/optimize.sh"), {"bolt-profile": profile}, {"BOLT_FLAGS": " ".join(flags)}, cores = 4),
    )
