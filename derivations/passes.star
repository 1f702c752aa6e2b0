"""A pipeline with one nondeterministic pass, for `cairn check --deep passes-unstable` to find."""

load("lib/passes.star", "apply", "benchmark", "plugin")

_before = apply(benchmark("lua", debian_source("lua5.4"), ["src/lapi.c"]), ["sroa", "instcombine"])
_shuffled = apply(_before, "by-address", plugin = plugin("by-address", local("passes"), ["by-address.cpp"]))

passes_unstable = apply(_shuffled, "gvn").module
