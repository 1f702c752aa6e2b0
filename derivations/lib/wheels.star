"""Python packages that Debian lacks, in a root."""

load("trees.star", "together")

def with_wheels(root, wheels):
    """`root`, whose python3 can also import `wheels`: a dict from a wheel's file name to its SHA-256. Their dependencies are not added."""
    unpacked = [unpack(fetch("pip:" + name, sha256)) for name, sha256 in wheels.items()]
    return tree({".": root, "usr/lib/python3/dist-packages": together("wheels", unpacked)})
