"""A small build with a package, a patch and training, and with markup wherever a recipe can put text."""

_MARKUP = "<img src=x onerror=\"document.title='ran'\">&amp;\\N</pre></svg><script>document.title='ran'</script>"

_root = tree({"bin": tree({
    "busybox": debian(["busybox-static"], dependencies = False).path("bin/busybox"),
    "sh": symlink("busybox"),
})})

def _run(name, script, **more):
    return derivation(name = name, root = _root, script = script, **more)

option("label", default = _MARKUP)
_source = patch(tree({"text": file("hello\n")}, name = "source"), local("patches"))
_instrumented = _run(_MARKUP, "echo \"$CFLAGS\"; cp /in/src/text /out", inputs = {"src": _source}, env = {"CFLAGS": _MARKUP})
_profile = _run("train", "sleep 1; wc /in/program/text > /out/profile", inputs = {"program": _instrumented, "training": _source})
program = _run("program", "cat /in/src/text /in/profile/profile > /out/program", inputs = {"src": _source, "profile": _profile})
