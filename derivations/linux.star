"""The pinned Linux kernel, for timing compilers on."""

load("lib/linux.star", _DEFCONFIG = "DEFCONFIG", _LINUX = "LINUX")

linux_source = _LINUX
linux_defconfig = _DEFCONFIG
