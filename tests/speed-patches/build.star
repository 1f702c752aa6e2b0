"""The speed patches lose and add no diagnostic: `cairn build tests/speed-patches/build.star:same -D toolchain=result`."""

load("@cairn//lib/roots.star", "llvm_root")

same = derivation(
    name = "speed-patches-test",
    root = llvm_root(),
    inputs = {
        "toolchain": tree_option("toolchain", help = "A toolchain built from the pinned source.") or fail("give -D toolchain="),
        "tests": debian_source("llvm-toolchain-22").path("clang/test"),
        "compare.sh": local("compare.sh"),
    },
    script = "sh /in/compare.sh",
)
