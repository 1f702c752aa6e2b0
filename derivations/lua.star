"""Lua 5.4, optimised with PGO, ThinLTO and BOLT: the whole pipeline on a small program."""

load("lib/bolt.star", "BOLT_FLAGS", "BOLT_LDFLAGS", "bolt")
load("lib/pgo.star", "pgo")
load("lib/qemu.star", "retrain")
load("lib/roots.star", "llvm_root")
load("lib/training.star", "workload")

_cflags = option("cflags", default = [], help = "More compile flags, such as -march=x86-64-v3.")
_bolt_flags = option("bolt_flags", default = BOLT_FLAGS, help = "llvm-bolt's optimisation flags.")
_pgo_profile = tree_option("pgo_profile", help = "A .profdata file to use in place of PGO training.")
_bolt_profile = tree_option("bolt_profile", help = "An .fdata file to use in place of BOLT training.")

_workload = workload(
    ["/in/program/bin/lua /in/training/{}.lua".format(script) for script in ["calls", "numbers", "strings", "tables"]],
    shards = 2,
    inputs = {"training": local("lua/training")},
)

_pgo = pgo(
    name = "lua",
    build = {
        "root": llvm_root(),
        "inputs": {"src": debian_source("lua5.4"), "build.sh": local("lua/build.sh")},
        "env": {
            "CFLAGS": " ".join(["-O2", "-fno-pie", "-DLUA_COMPAT_5_3", "-DLUA_USE_LINUX"] + _cflags),
            # C modules find Lua's functions in the executable.
            "LDFLAGS": " ".join(["-fuse-ld=lld", "-no-pie", "-Wl,--export-dynamic,-z,now"] + BOLT_LDFLAGS),
        },
        "script": "sh /in/build.sh",
        "memory": "512M",
    },
    workload = _workload,
    profile = _pgo_profile,
    optimized_flags = ["-flto=thin"],
)

_bolt = bolt(
    name = "lua",
    program = _pgo.optimized,
    executable = "bin/lua",
    workload = _workload,
    flags = _bolt_flags,
    profile = _bolt_profile,
    memory = "512M",
)

lua_pgo_profile = _pgo.profile
lua_pgo = _pgo.optimized
lua_bolt_profile = _bolt.profile

lua = derivation(
    name = "lua",
    root = llvm_root(),
    inputs = {
        "optimized": _bolt.optimized,
        "training": local("lua/training"),
        "test.sh": local("lua/test.sh"),
    },
    script = "sh /in/test.sh && cp -R /in/optimized/. /out",
    memory = "256M",
)

# Every shard again under another kernel, on two other CPU models.
lua_retrained = tree({
    "{}-{}".format(kind, shard): retrain("lua-{}-retrained-{}".format(kind, shard), training, shard, cpu)
    for kind, training in {"pgo": _pgo.training, "bolt": _bolt.training}.items()
    for shard, cpu in [(1, "Haswell"), (2, "Nehalem")]
})
