"""For tests/clang-training.sh."""

load("../../derivations/clang/training.star", "kernel_training")
load("../../derivations/lib/linux.star", "configure_kernel")
load("../../derivations/lib/llvm.star", "llvm_source")
load("../../derivations/lib/llvm_stages.star", "llvm_stages")
load("../../derivations/lib/pgo.star", "pgo_train")
load("../../derivations/lib/training.star", "workload")

_instrumented = tree_option("instrumented", help = "An instrumented clang.")

tinyconfig = configure_kernel("linux-tiny", config = "tinyconfig").path(".config")
profile = pgo_train("kernel-profile", _instrumented, kernel_training(["X86"], None, []).workload).merged if _instrumented else None

_small = partial(
    llvm_stages,
    "llvm-small",
    llvm_source(),
    components = ["FileCheck"],
    executable = "bin/FileCheck",
    workload = workload(["sh /in/use.sh /in/program 300"], inputs = {"use.sh": local("../../derivations/llvm-small/use.sh")}),
)

quick_instrumented = _small().instrumented
long_instrumented = _small(long_training = True).instrumented
long_optimized = _small(long_training = True).optimized
