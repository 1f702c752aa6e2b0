"""The root tree that the library's stages run in."""

_PACKAGES = [
    "bolt-22",
    "clang-22",
    "coreutils",
    "dash",
    "diffutils",
    "findutils",
    "grep",
    "libclang-rt-22-dev",
    "lld-22",
    "llvm-22",
    "make",
    "mawk",
    "sed",
    "zstd",
]

def llvm_root(packages = [], toolchain = None):
    """Debian's LLVM 22 under its plain names (clang, ld.lld, llvm-bolt), the shell tools, and `packages`.

    With `toolchain`, a tree that has a bin/, the plain names but BOLT's are that tree's instead.
    """
    names = {"usr/local/bin": symlink("../lib/llvm-22/bin")}
    if toolchain:
        names = {"usr/local/bin/" + tool: symlink("../../lib/llvm-22/bin/" + tool) for tool in ["llvm-bolt", "merge-fdata"]}
        names["usr/local"] = toolchain
    return tree({".": debian(_PACKAGES + packages)} | names)
