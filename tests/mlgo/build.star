"""Models in `llc`, `opt` and clang are used when asked for: `cairn build tests/mlgo/build.star:advised -D toolchain=result`."""

load("@cairn//lib/roots.star", "llvm_root")

advised = derivation(
    name = "mlgo-test",
    root = llvm_root(),
    inputs = {
        "toolchain": tree_option("toolchain", help = "A toolchain with both models, llc and opt.") or fail("give -D toolchain="),
        "lua": debian_source("lua5.4"),
        "advise.sh": local("advise.sh"),
    },
    env = {"LLVM_PROFILE_FILE": "/dev/null"},
    script = "sh /in/advise.sh",
)
