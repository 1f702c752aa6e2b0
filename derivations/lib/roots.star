"""The root tree that the library's stages run in."""

_suite = option("debian_suite", default = "bookworm", help = "The Debian release that builds run on. Results need its glibc or a later one.")
BOOTSTRAP = option("bootstrap_llvm", default = 22, help = "The version of Debian's clang, lld and BOLT to build with.")

_PACKAGES = ["coreutils", "dash", "diffutils", "findutils", "grep", "make", "mawk", "sed", "zstd"] + [
    name.format(BOOTSTRAP)
    for name in ["bolt-{}", "clang-{}", "libclang-rt-{}-dev", "lld-{}", "llvm-{}"]
]

# Before version 20, BOLT's runtimes are not where it looks for them.
_BOLT_RUNTIMES = {
    "usr/lib/" + name: symlink("llvm-{}/lib/{}".format(BOOTSTRAP, name))
    for name in ["libbolt_rt_hugify.a", "libbolt_rt_instr.a"]
    if BOOTSTRAP < 20
}

def llvm_root(packages = [], toolchain = None):
    """Debian's LLVM under its plain names (clang, ld.lld, llvm-bolt), the shell tools, and `packages`.

    With `toolchain`, a tree that has a bin/, the plain names but BOLT's are that tree's instead.
    """
    tools = "../lib/llvm-{}/bin".format(BOOTSTRAP)
    names = {"usr/local/bin": symlink(tools)}
    if toolchain:
        names = {"usr/local/bin/" + tool: symlink("../{}/{}".format(tools, tool)) for tool in ["llvm-bolt", "merge-fdata"]}
        names["usr/local"] = toolchain
    return tree({".": debian(_PACKAGES + packages, suite = _suite)} | names | _BOLT_RUNTIMES)
