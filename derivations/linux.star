"""Kernels for trying a toolchain on."""

load("lib/linux.star", "DEFCONFIG", "LINUX", "build_kernel")

_toolchain = tree_option("toolchain", help = "The toolchain that builds linux-tiny, such as ./result. By default, Debian's.")

linux_source = LINUX
linux_defconfig = DEFCONFIG

# tinyconfig, with what it takes to run a program on a serial console.
linux_tiny = build_kernel(
    "linux-tiny",
    toolchain = _toolchain,
    config = "tinyconfig",
    settings = [
        "CONFIG_{}=y".format(name)
        for name in ["64BIT", "BINFMT_ELF", "BLK_DEV_INITRD", "PRINTK", "SERIAL_8250", "SERIAL_8250_CONSOLE", "TTY"]
    ],
)
