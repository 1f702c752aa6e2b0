"""clang and lld in minutes: Debian's static LLVM libraries, relinked and optimised with BOLT for the kernel."""

load("lib/bolt.star", "BOLT_FLAGS", "BOLT_LDFLAGS", "bolt")
load("lib/linux.star", "configure_kernel", "kernel_inputs", "kernel_sample", "kernel_workload", "tiny_kernel", _DEFCONFIG = "DEFCONFIG")
load("lib/qemu.star", "boot", "retrain")
load("lib/roots.star", "BOOTSTRAP", "llvm_root")

_bolt_flags = option("bolt_flags", default = BOLT_FLAGS + ["--hugify"], help = "llvm-bolt's optimisation flags.")
_bolt_profile = tree_option("bolt_profile", help = "An .fdata file to use in place of BOLT training.")
_allocator = option("allocator", default = "jemalloc", choices = ["jemalloc", "system"], help = "The malloc of clang and lld.")

if BOOTSTRAP != 22:
    fail("clang-quick relinks Debian's LLVM 22, so it cannot have another `bootstrap_llvm`")

# 1. Link clang and lld as one executable, and the binary tools as another.

_llvm = debian_source("llvm-toolchain-22")
_libraries = llvm_root(["libclang-22-dev", "libjemalloc-dev", "liblld-22-dev", "libpolly-22-dev", "llvm-22-dev"])

def _link(name, inputs, cxxflags, ldflags, env = {}):
    return derivation(
        name = "clang-quick-" + name,
        root = _libraries,
        inputs = inputs | {
            "run.sh": local("clang-quick/{}.sh".format(name)),
            "libraries.sh": local("clang-quick/libraries.sh"),
            "clients": tree({
                "HTTPClient.cpp": _llvm.path("llvm/lib/Debuginfod/HTTPClient.cpp"),
                "Z3Solver.cpp": _llvm.path("llvm/lib/Support/Z3Solver.cpp"),
            }),
        },
        env = env | {
            "TARGETS": "X86 AArch64 ARM",
            "CXXFLAGS": " ".join(cxxflags + ["-std=c++17 -DNDEBUG -w -fno-rtti -fno-exceptions -fno-pie -ffunction-sections"]),
            "LDFLAGS": " ".join(ldflags + ["-fuse-ld=lld -no-pie -static-libstdc++ -static-libgcc -Wl,--gc-sections,--as-needed,-z,now"]),
        },
        script = "sh /in/run.sh",
        memory = "2G",
    )

clang_quick_relinked = _link(
    "relink",
    inputs = {
        "clang-driver": _llvm.path("clang/tools/driver"),
        "lld-driver": _llvm.path("lld/tools/lld"),
        "main.cpp": local("clang-quick/main.cpp"),
    },
    cxxflags = ["-O2"],
    ldflags = BOLT_LDFLAGS,
    env = {"MALLOC": "-Wl,-u,malloc -l:libjemalloc.a" if _allocator == "jemalloc" else ""},
)

_binary_tools = _link(
    "binary-tools",
    inputs = {
        "tools": tree({
            tool: _llvm.path("llvm/tools/llvm-" + tool)
            for tool in ["ar", "cxxfilt", "nm", "objcopy", "objdump", "readobj", "size", "strings", "symbolizer"]
        }),
        "binary-tools.cpp": local("clang-quick/binary-tools.cpp"),
    },
    cxxflags = ["-O1"],
    ldflags = ["-s"],
)

# 2. Train on a sample of the kernel, and optimise with BOLT. Each command is a shard.

_ARM64_SAMPLE = ["arch/arm64/kernel/cpufeature.o", "drivers/clk/clk-divider.o", "fs/ext4/dir.o", "kernel/fork.o"]

_kernels = {
    "x86_64": _DEFCONFIG,
    "arm64": configure_kernel("linux-arm64-defconfig", arch = "arm64", objects = _ARM64_SAMPLE),
}

_samples = [
    kernel_sample("x86_64", objects.split())
    for objects in [
        "arch/x86/entry/entry_64.o lib/radix-tree.o",
        "mm/slub.o drivers/acpi/ec.o drivers/gpu/drm/drm_plane.o kernel/irq/matrix.o",
        "kernel/sched/fair.o fs/ext4/inline.o drivers/base/regmap/regmap.o lib/zlib_deflate/deflate.o",
        "fs/nfs/dir.o arch/x86/kernel/alternative.o drivers/gpu/drm/i915/display/intel_bw.o crypto/sha512_generic.o",
        "net/ipv4/tcp_ipv4.o kernel/trace/trace_events.o drivers/pci/setup-bus.o lib/vsprintf.o",
        "kernel/bpf/core.o net/mac80211/parse.o lib/zstd/decompress/zstd_decompress_block.o kernel/trace/power-traces.o",
    ]
] + [
    kernel_sample("x86_64", ["mm/compaction.o", "net/ipv6/datagram.o", "drivers/scsi/scsi_error.o"], flags = ["-g"]),
    kernel_sample("arm64", _ARM64_SAMPLE),
]

_bolt = bolt(
    name = "clang-quick",
    program = clang_quick_relinked,
    executable = "bin/clang",
    workload = kernel_workload(_samples, _kernels),
    flags = _bolt_flags,
    profile = _bolt_profile,
    memory = "6G",
)

clang_quick_bolt_profile = _bolt.profile

# 3. Assemble the toolchain, and test it.

_resources = debian(["libclang-common-22-dev", "libclang-rt-22-dev"], dependencies = False).path("usr/lib/llvm-22/lib/clang")

clang_quick = derivation(
    name = "clang-quick",
    root = llvm_root(),
    inputs = kernel_inputs(_kernels) | {
        "toolchain": tree({".": _bolt.optimized, "bin": _binary_tools.path("bin"), "lib/clang": _resources}),
        "test.sh": local("clang-quick/test.sh"),
    },
    script = "cp -R /in/toolchain/. /out && sh /in/test.sh",
    memory = "1G",
)

# Slower checks, under emulation.

clang_quick_boot = boot("clang-quick-boot", tiny_kernel("clang-quick-kernel", clang_quick))
clang_quick_retrained = retrain("clang-quick-retrained", _bolt.training, shard = 1, cpu = "Haswell")
