"""From a finished toolchain to what is published."""

load("../lib/cmake.star", "cmake_root")
load("../lib/linux.star", "build_kernel")
load("../lib/qemu.star", "boot")
load("../lib/roots.star", "llvm_root")

_extra = tree_option("extra", help = "A tree to add to the archive, such as binutils with a bin/ of its own.")
_boot_config = option("boot_config", default = "defconfig", help = "The make target that configures the kernel of clang-boot.")

def split_symbols(toolchain, executable):
    """Returns struct(stripped, symbols): the toolchain without the executable's symbols, and a tree with those alone."""
    both = derivation(
        name = "clang-strip",
        root = cmake_root(),
        inputs = {"toolchain": toolchain, "strip.py": local("strip.py")},
        env = {"FILE": executable},
        script = """
            cp -R /in/toolchain /out/toolchain
            mkdir -p "$(dirname "/out/symbols/$FILE")"
            python3 /in/strip.py "/in/toolchain/$FILE" "/out/toolchain/$FILE" "/out/symbols/$FILE.debug"
        """,
        memory = "1G",
    )
    return struct(stripped = both.path("toolchain"), symbols = both.path("symbols"))

def archive(toolchain, cpu, label, description):
    """The toolchain as a .tar.zst, with an info file and checksums."""
    return derivation(
        name = "clang-dist",
        root = llvm_root(["tar"]),
        inputs = {"toolchain": tree({".": toolchain, "./": _extra}) if _extra else toolchain, "dist.sh": local("dist.sh")},
        env = {"CPU": cpu, "LABEL": label, "DESCRIPTION": description},
        script = 'sh /in/dist.sh "$CAIRN_JOBS"',
        memory = "2G",
    )

def boot_test(dist, linux):
    """Builds an x86-64 kernel with what the archive unpacks to, and boots it."""
    unpacked = derivation(
        name = "clang-unpacked",
        root = llvm_root(["tar"]),
        inputs = {"dist": dist},
        script = "tar --extract --strip-components=1 --directory=/out --file /in/dist/*.tar.zst",
    )
    return boot("clang-boot", build_kernel("clang-boot-linux", unpacked, linux, config = _boot_config))

def passed(test):
    """An empty tree, once `test` has been built."""
    return test.path("nothing", optional = True)
