"""Allocators built from source. Each is one object file, which replaces malloc in a program that links it."""

load("flags.star", "with_flags")
load("roots.star", "llvm_root")

_JEMALLOC_OPTIONS = [
    "--disable-doc",
    "--disable-fill",
    "--disable-shared",
    "--disable-stats",
    # configure would ask the machine that builds.
    "--with-lg-hugepage=21",
    "--with-lg-page=12",
    "--with-lg-vaddr=48",
    # A compiler touches its whole heap once, and otherwise spends a tenth of its time in page faults.
    "--with-malloc-conf=thp:always,metadata_thp:always",
]

_SCRIPTS = {
    "jemalloc": """
        /in/src/configure {}
        make -j"$CAIRN_JOBS" CC='cairn-step clang' CXX='cairn-step clang++' lib/libjemalloc.a
        ld.lld -r --whole-archive lib/libjemalloc.a -o /out/allocator.o
    """.format(shell_quote(_JEMALLOC_OPTIONS)),
    "mimalloc": """
        clang $CFLAGS -DNDEBUG -DMI_MALLOC_OVERRIDE -fno-builtin-malloc -ftls-model=initial-exec \\
            -I/in/src/include -c /in/src/src/static.c -o /out/allocator.o
    """,
}

def _allocator(name):
    flags = ["-O3", "-g0"]
    return derivation(
        name = name,
        root = llvm_root(),
        inputs = {"src": debian_source(name)},
        env = with_flags({"CC": "clang", "CXX": "clang++"}, {"CFLAGS": flags, "CXXFLAGS": flags}),
        script = _SCRIPTS[name],
    ).path("allocator.o")

ALLOCATORS = {name: _allocator(name) for name in _SCRIPTS}
