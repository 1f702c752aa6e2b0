"""The pinned Linux kernel, for timing compilers on."""

load("lib/linux.star", "DEFCONFIG", "LINUX")

linux_source = LINUX
linux_defconfig = DEFCONFIG
