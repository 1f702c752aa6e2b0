//! Runs one test under every sandbox back end, with a program that makes system calls.

/// For each `fn NAME(backend: &str)`, defines a test in a module named after each back end.
macro_rules! under_each_backend {
    ($($test:ident),* $(,)?) => {
        mod namespaces {
            $(#[test] fn $test() { super::$test("namespaces") })*
        }
        mod landlock {
            $(#[test] fn $test() { super::$test("landlock") })*
        }
    };
}

pub(crate) use under_each_backend;

/// Compiles calls.c into the project's folder, as `calls`.
pub fn compile_calls(project: &super::Project) {
    let source = project.write("calls.c", include_str!("calls.c"));
    super::Run::of(std::process::Command::new("cc").arg(source).args(["-pthread", "-o"]).arg(project.path("calls")))
        .ok();
}
