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
}

#[test]
fn flags_for_the_building_cpu_are_refused() {
    let project = tiny_project();
    project.run(&["build", "tiny", "-D", "cflags=-O2 -march=native"]).exits(2).says("-march=x86-64-v3");
    project.write("build.star", RECIPE.replace(r#""COUNT": 3"#, r#""CMAKE_C_FLAGS": "-mtune=native""#));
    project.run(&["build", "tiny"]).exits(2).says("-mtune=native is refused");
}
