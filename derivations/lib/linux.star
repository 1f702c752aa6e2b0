"""The Linux kernel as something to build, and as a workload for training a toolchain."""

load("flags.star", "check_flags")
load("roots.star", "llvm_root")
load("training.star", "workload")

LINUX = debian_source("linux-6.12")

_root = llvm_root(["bc", "bison", "flex", "gzip", "libelf-dev", "libssl-dev", "perl", "xz-utils"])

def _kbuild(name, script, arguments, source, arch, config, settings, inputs = {}, **rest):
    named = type(config) == "string"
    return derivation(
        name = name,
        root = _root,
        inputs = inputs | {"linux": source, "kbuild.sh": local("linux/kbuild.sh"), "run.sh": script} |
                 ({} if named else {"config": config}),
        env = {"ARCH": arch, "CONFIG": config if named else "", "SETTINGS": "\n".join(settings)},
        script = "sh /in/run.sh " + arguments,
        **rest
    )

def configure_kernel(name, source = LINUX, arch = "x86_64", config = "defconfig", settings = [], objects = []):
    """Generated headers and compile commands, enough to compile single files without make.

    Args:
      name: the derivation's.
      source: a kernel tree.
      arch: make's ARCH.
      config: a make target, or a .config file.
      settings: lines to add to the configuration, such as "CONFIG_SMP=y".
      objects: the objects and folders ("mm/") whose commands are wanted. By default, all.
    """
    return _kbuild(name, local("linux/configure.sh"), shell_quote(objects), source, arch, config, settings, memory = "1G")

DEFCONFIG = configure_kernel("linux-x86_64-defconfig")

def build_kernel(name, toolchain, source = LINUX, arch = "x86_64", config = "defconfig", settings = [], link_only = False):
    """A whole kernel, built with LLVM=1 by the tree `toolchain`: `vmlinux`, `image` and `config`.

    `link_only` is for testing each new toolchain. It makes no `image`, and records no steps, which no other toolchain could replay.
    """
    return _kbuild(
        name,
        local("linux/build.sh"),
        '"$CAIRN_JOBS" ' + ("vmlinux" if link_only else "image"),
        source,
        arch,
        config,
        settings,
        inputs = {"cc.sh": local("linux/cc.sh"), "toolchain": toolchain},
        timeout = "6h",
    )

def tiny_kernel(name, toolchain):
    """x86-64 tinyconfig, with what it takes to run a program on a serial console."""
    wanted = ["64BIT", "BINFMT_ELF", "BLK_DEV_INITRD", "PRINTK", "SERIAL_8250", "SERIAL_8250_CONSOLE", "TTY"]
    return build_kernel(name, toolchain, config = "tinyconfig", settings = ["CONFIG_{}=y".format(each) for each in wanted])

def kernel_sample(kernel, objects, flags = [], toolchain = "/in/program"):
    """A shell command that compiles `objects` with `flags` and links them, in the working folder.

    `kernel` names one of the configured kernels given to `kernel_inputs`.
    """
    return "LINUX=/in/linux KCFLAGS={} sh /in/sample.sh {}".format(
        shell_quote(" ".join(check_flags(flags))),
        shell_quote([toolchain, "/in/" + kernel] + objects),
    )

def kernel_inputs(kernels, source = LINUX):
    """The inputs that `kernel_sample` commands need. `kernels` is a dict of `configure_kernel`s by name."""
    return kernels | {"linux": source, "compile.sh": local("linux/compile.sh"), "sample.sh": local("linux/sample.sh")}

def kernel_workload(commands, kernels, source = LINUX, shards = None):
    """A workload of `kernel_sample` commands, for a program with bin/clang and bin/ld.lld."""
    return workload(commands, shards = shards, inputs = kernel_inputs(kernels, source))
