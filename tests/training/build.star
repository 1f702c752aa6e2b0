"""For tests/clang-training.sh."""

load("../../derivations/clang/training.star", "kernel_training")
load("../../derivations/lib/linux.star", "configure_kernel")
load("../../derivations/lib/pgo.star", "pgo_train")
load("../../derivations/llvm-small.star", "small_stages")

_instrumented = tree_option("instrumented", help = "An instrumented clang.")

tinyconfig = configure_kernel("linux-tiny", config = "tinyconfig").path(".config")
profile = pgo_train("kernel-profile", _instrumented, kernel_training(["X86"], None, []).workload).merged if _instrumented else None

quick_instrumented = small_stages().instrumented
long_instrumented = small_stages(long_training = True).instrumented
long_optimized = small_stages(long_training = True).optimized
