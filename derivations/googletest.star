"""GoogleTest with some of its own tests: an example of lib/cmake_tests.star."""

load("lib/cmake_tests.star", "cmake_tests")

_PROGRAMS = ["googletest-filepath-test", "googletest-message-test", "googletest-options-test"]

_tests = cmake_tests(
    "googletest",
    debian_source("googletest"),
    defines = {"BUILD_GMOCK": False, "gtest_build_tests": True, "CMAKE_CXX_FLAGS_RELEASE": "-O1"},
    cflags = ["-w"],
    targets = _PROGRAMS,
    suites = {
        "paths": "googletest/googletest-filepath-test",
        "text": "ctest --output-on-failure --no-tests=error -R 'googletest-(message|options)-test'",
    },
    benchmarks = {"bench": "googletest/googletest-message-test --gtest_repeat=200 --gtest_brief=1 >/dev/null"},
    exclude = ["/test/"],
)

googletest = _tests.all
googletest_coverage = _tests.coverage
googletest_bench = _tests.benchmarks["bench"]
