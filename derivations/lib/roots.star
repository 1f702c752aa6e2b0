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

    With `toolchain`, a tree that has a bin/, the plain names are that tree's instead.
    """
    names = {"usr/local": toolchain} if toolchain else {"usr/local/bin": symlink("../lib/llvm-22/bin")}
    return tree({".": debian(_PACKAGES + packages)} | names)
