"""The mock models reach `llc`, `opt` and clang, and are used when asked for: `cairn build tests/mlgo/build.star:advised`."""

load("../../derivations/lib/mlgo.star", "mock_model")
load("../../derivations/lib/roots.star", "llvm_root")

_src = debian_source("llvm-toolchain-22")

# The instrumented stage is the cheapest.
_clang = include(
    "../../derivations/clang.star",
    targets = ["X86"],
    components = ["llc", "opt"],
    mlgo_inliner = mock_model("mlgo-mock-inliner", _src, "gen-inline-oz-test-model.py"),
    mlgo_regalloc = mock_model("mlgo-mock-regalloc", _src, "gen-regalloc-eviction-test-model.py"),
)

advised = derivation(
    name = "mlgo-test",
    root = llvm_root(),
    inputs = {"toolchain": _clang.clang_instrumented, "lua": debian_source("lua5.4"), "advise.sh": local("advise.sh")},
    env = {"LLVM_PROFILE_FILE": "/dev/null"},
    script = "sh /in/advise.sh",
)
