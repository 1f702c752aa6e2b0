//! derivations/lib/cmake.star, on a tiny project and the built-in Debian root.

use std::process::Command;

use crate::support::{Project, Run};

const CMAKE_LISTS: &str = r##"
cmake_minimum_required(VERSION 3.20)
project(tiny C)
file(WRITE ${CMAKE_BINARY_DIR}/settings.h "#define SETTINGS \"${GREETING} ${LOUD} ${COUNT} ${WORDS}\"\n")
add_custom_command(OUTPUT name.h DEPENDS name.txt VERBATIM
  COMMAND tr a-z A-Z < ${CMAKE_SOURCE_DIR}/name.txt | sed "s/.*/#define NAME \"&'s\"/" > name.h)
add_library(number STATIC number.c)
add_executable(tiny main.c name.h)
target_include_directories(tiny PRIVATE ${CMAKE_BINARY_DIR})
target_link_libraries(tiny number)
install(TARGETS tiny)
"##;

const MAIN: &str = r#"
#include <stdio.h>
#include "name.h"
#include "settings.h"
int number(void);
int main(void) { printf("%s %s %d\n", NAME, SETTINGS, number()); }
"#;

const RECIPE: &str = r#"
load("@cairn//lib/cmake.star", "cmake")
common = dict(
    src = local("src"),
    defines = {"GREETING": "it's $HOME, café", "LOUD": True, "COUNT": 3, "WORDS": ["a", "b"]},
    cflags = option("cflags", default = []),
    ldflags = option("ldflags", default = []),
    ignore_sizes = option("ignore_sizes", default = False),
)
tiny = cmake(name = "tiny", **common)
library = cmake(name = "library", targets = ["number"], keep = ["libnumber.a"], **common)
"#;

fn tiny_project() -> Project {
    let project = Project::new();
    project.write("build.star", RECIPE);
    project.write("src/CMakeLists.txt", CMAKE_LISTS);
    project.write("src/main.c", MAIN);
    project.write("src/name.txt", "ada\n");
    project.write("src/number.c", "int number(void) { return 1; }\n");
    project
}

/// One test, because unpacking the root takes most of its time.
#[test]
fn a_change_reruns_only_the_steps_that_it_reaches() {
    let project = tiny_project();
    let printed = || Run::of(&mut Command::new(project.path("result/bin/tiny"))).ok().stdout;
    let steps = |args: &[&str]| {
        let summary = project.build(args);
        [&summary["steps"]["ran"], &summary["steps"]["replayed"]].map(|count| count.as_u64().unwrap())
    };

    // Configure, generate, two compiles, archive, link and install.
    assert_eq!(steps(&["tiny"]), [7, 0]);
    assert_eq!(printed(), "ADA's it's $HOME, café ON 3 a;b 1\n");

    assert_eq!(steps(&["library"]), [0, 3]);
    assert!(project.path("result/libnumber.a").is_file() && !project.path("result/bin").exists());

    // The generator reads this through a redirection.
    project.write("src/name.txt", "bob\n");
    assert_eq!(steps(&["tiny"]), [4, 3]);
    assert!(printed().starts_with("BOB's "));

    // A link flag reaches no compile.
    assert_eq!(steps(&["tiny", "-D", "ldflags=-Wl,-z,now"]), [3, 4]);

    project.write("src/number.c", "int number(void) { return 2; }\n");
    assert_eq!(steps(&["tiny"]), [4, 3]);
    assert!(printed().ends_with(" 2\n"));
    project.run(&["check", "tiny"]).ok().says("tiny is reproducible");

    // CMake looks at each source, and so learns its size.
    project.write("src/number.c", "int number(void) { return 33; }\n");
    assert_eq!(steps(&["tiny", "-D", "ignore_sizes=true"]), [4, 3]);
    assert!(printed().ends_with(" 33\n"));
    assert_eq!(steps(&["tiny"]), [1, 6]);

    suites_run_apart_from_the_build(&project);
}

const TESTED: &str = r##"
load("@cairn//lib/cmake_tests.star", "cmake_tests", "installed")
_installer = file("#!/bin/sh\nmkdir $1/include; echo '#define SIZE 4' > $1/include/sdk.h")
_tests = cmake_tests(
    "tested",
    local("tested"),
    suites = {"safe": "./tested 0; test \"${GTEST_FILTER-}\" != wrong", "wheel": "./tested 0; python3 -c 'import helper'", "unsafe": "./tested 4"},
    sdks = {"sdk": installed("sdk", _installer, ["/out"]), "wheel": unpack(local("helper.whl"))},
    exclude = ["skipped"],
)
safe, all, coverage = _tests.suites["safe"], _tests.all, _tests.coverage
"##;

fn suites_run_apart_from_the_build(project: &Project) {
    project.write("build.star", TESTED);
    project.write(
        "tested/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(tested C)\nfind_path(SDK sdk.h REQUIRED)\n\
         add_executable(tested main.c skipped.c)\ntarget_include_directories(tested PRIVATE ${SDK})",
    );
    project.write("tested/skipped.c", "void unused(void) {}");
    project.write(
        "tested/main.c",
        "#include <stdlib.h>\n#include <sdk.h>\nint main(int n, char **v) {\nchar *volatile p = malloc(SIZE); p[atoi(v[1])] = 1; free(p);\nif (n > 2)\nabort();\n}",
    );
    project.sh("mkdir -p w/helper w/helper.dist-info; cd w; touch helper/__init__.py helper.dist-info/WHEEL; python3 -m zipfile -c ../helper.whl *");

    project.build(&["all"]);
    let filtered = project.build(&["safe", "-D", "gtest_filter=right"]);
    assert_eq!((&filtered["built"], &filtered["steps"]["ran"]), (&1.into(), &0.into()));
    project.run(&["build", "safe", "-D", "gtest_filter=wrong"]).exits(1).says("tested-safe failed");
    project.build(&["safe", "-D", "asan=true"]);
    project
        .run(&["build", "all", "-D", "asan=true"])
        .exits(1)
        .says("tested-unsafe failed")
        .says("heap-buffer-overflow");

    project.build(&["coverage"]);
    let lcov = project.read("result/coverage.info");
    assert!(lcov.contains("DA:4,3\n") && lcov.contains("DA:6,0\n") && !lcov.contains("skipped"), "{lcov}");
    assert!(project.read("result/html/index.html").contains("main.c"));
}

#[test]
fn flags_for_the_building_cpu_are_refused() {
    let project = tiny_project();
    project.run(&["build", "tiny", "-D", "cflags=-O2 -march=native"]).exits(2).says("-march=x86-64-v3");
    project.write("build.star", RECIPE.replace(r#""COUNT": 3"#, r#""CMAKE_C_FLAGS": "-mtune=native""#));
    project.run(&["build", "tiny"]).exits(2).says("-mtune=native is refused");
}
