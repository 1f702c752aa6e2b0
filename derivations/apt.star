"""The apt that `cairn lock` runs on a host that has none of its own."""

apt = debian(["apt", "coreutils", "dash", "diffutils", "dpkg", "findutils", "grep", "mawk", "sed"])
