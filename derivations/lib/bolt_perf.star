"""A profile for BOLT from the CPU's record of branches, in place of an instrumented program."""

load("roots.star", "llvm_root")
load("trees.star", "together")

_perf = debian(["linux-perf"])
_script = local("bolt/perf.sh")

# Needs nothing else, so a machine that cannot record fails at once, not after the program is built.
_probe = derivation(
    name = "perf-probe",
    root = together("root", [llvm_root(), _perf]),
    inputs = {"perf.sh": _script},
    script = "sh /in/perf.sh",
)

def bolt_perf_profile(name, program, executable, workload):
    """An .fdata file for `bolt`, whose arguments these are. No two runs give the same one."""
    commands = [command for shard in workload.shards for command in shard]
    return derivation(
        name = name,
        root = together("root", [workload.root, _perf]),
        inputs = workload.inputs | {"program": program, "perf.sh": _script, "perf-probe": _probe},
        env = workload.env,
        script = "sh /in/perf.sh " + shell_quote([executable] + commands),
        reproducible = False,
        cores = 1,
        memory = "4G",
    ).path("profile")
