"""FileCheck through every stage that clang goes through, with the same options: a rehearsal in minutes."""

load("lib/llvm.star", "llvm_source", "llvm_suites")
load("lib/llvm_stages.star", "llvm_stages")
load("lib/roots.star", "llvm_root")
load("lib/training.star", "workload")
load("lib/trees.star", "together")

_use = local("llvm-small/use.sh")

small_stages = partial(
    llvm_stages,
    "llvm-small",
    llvm_source(),
    components = ["FileCheck"],
    executable = "bin/FileCheck",
    workload = workload(["sh /in/use.sh /in/program " + lines for lines in ["300", "1000"]], inputs = {"use.sh": _use}),
)
_stages = small_stages()

llvm_small_plain = _stages.plain
llvm_small_pgo_profile = _stages.pgo_profile
llvm_small_pgo = _stages.optimized
llvm_small_bolt_profile = _stages.bolt_profile

_reference = _stages.reference if _stages.reference != _stages.final else _stages.plain

_test = derivation(
    name = "llvm-small-test",
    root = llvm_root(),
    inputs = {"reference": _reference, "final": _stages.final, "use.sh": _use},
    env = {"LLVM_PROFILE_FILE": "/dev/null"},
    script = "sh /in/use.sh /in/reference 50 >expected; sh /in/use.sh /in/final 50 >got; cmp expected got",
)

llvm_small = together("llvm-small", [_stages.final, _test])
llvm_small_suites = llvm_suites("llvm-small-suites", llvm_source(), ["check-lit"])
