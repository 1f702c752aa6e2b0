"""The root tree that the library's stages run in."""

_suite = option("debian_suite", default = "bookworm", help = "The Debian release that builds run on. Results need its glibc or a later one.")
BOOTSTRAP = option("bootstrap_llvm", default = 22, help = "The version of Debian's clang, lld and BOLT to build with.")

_PACKAGES = ["coreutils", "dash", "diffutils", "findutils", "grep", "make", "mawk", "sed", "zstd"] + [
    name.format(BOOTSTRAP)
    for name in ["bolt-{}", "clang-{}", "libclang-rt-{}-dev", "lld-{}", "llvm-{}"]
]

def llvm_root(packages = [], toolchain = None):
    """Debian's LLVM under its plain names (clang, ld.lld, llvm-bolt), the shell tools, and `packages`.

    With `toolchain`, a tree that has a bin/, the plain names but BOLT's are that tree's instead.
    """
    tools = "../lib/llvm-{}/bin".format(BOOTSTRAP)
    names = {"usr/local/bin": symlink(tools)}
    if toolchain:
        names = {"usr/local/bin/" + tool: symlink("../{}/{}".format(tools, tool)) for tool in ["llvm-bolt", "merge-fdata"]}
        names["usr/local"] = toolchain
    return tree({".": debian(_PACKAGES + packages, suite = _suite)} | names)
