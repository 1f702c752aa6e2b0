//! derivations/lib/passes.star, on the built-in Debian root.

use serde_json::Value;

use crate::support::{Project, digest};

const RECIPE: &str = r#"
load("@cairn//lib/passes.star", "apply", "benchmark", "execution", "observe")
_state = apply(benchmark("sum", local("src"), ["sum.c", "the main.cpp"], ["-DLIMIT=10"]), option("passes", default = []))
module, seen, run = _state.module, observe(_state), execution(_state, ["two words"])
from_text = benchmark("text", seen.path("module.ll")).module
"#;

/// One test, because unpacking the root takes most of its time.
#[test]
fn actions_are_shared_observed_and_run() {
    let project = Project::new();
    project.write("build.star", RECIPE);
    project.write("src/sum.c", "int sum(void) { int s = 0; for (int i = 0; i < LIMIT; i++) s += i; return s; }");
    let declarations = r#"extern "C" { int sum(); int printf(const char *, ...); }"#;
    project.write(
        "src/the main.cpp",
        format!(r#"{declarations} int main(int, char **v) {{ printf("%s %d\n", v[1], sum()); }}"#),
    );
    let build = |target: &str, passes: &str| project.build(&[target, "-D", &format!("passes={passes}")]);
    let observe = |passes: &str| -> Value {
        build("seen", passes);
        serde_json::from_str(&project.read("result/observation.json")).unwrap()
    };

    let (before, after) = (observe(""), observe("sroa"));
    assert!(
        before["instructions_by_opcode"]["alloca"].as_u64() >= Some(2)
            && after["instructions_by_opcode"]["alloca"].is_null()
    );
    assert_eq!(
        (&after["changed"], &after["functions"], &after["blocks_by_terminator"]["ret"]),
        (&true.into(), &2.into(), &2.into())
    );
    assert!(after["O3"]["ratios"]["text_size"].as_f64() > Some(1.0));
    assert_eq!(observe("-Oz")["Oz"]["ratios"]["instructions"], 1.0);

    let once = build("module", "sroa");
    let twice = build("module", "sroa sroa");
    assert_eq!((digest(&twice), &twice["built"]), (digest(&once), &1.into()));
    assert_eq!(observe("sroa sroa")["changed"], false);
    assert_eq!(build("module", "sroa gvn")["built"], 1);
    assert_eq!(build("module", "sroa sroa sroa gvn")["built"], 0);

    assert_eq!(project.run(&["run", "run", "-D", "passes=instcombine -O3"]).ok().stdout, "two words 45\n");
    project.run(&["check", "module", "-D", "passes=sroa"]).ok();
    project.run(&["build", "module", "-D", "passes=absent"]).exits(1).says("unknown pass name");
    project.build(&["from_text"]);
}
