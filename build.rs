//! Compiles the static program that cairn puts into every sandbox, with the compiler that builds cairn.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    // The last two are embedded in the binary, and cargo would not notice a new file in them.
    for folder in ["src/sandbox/guest", "derivations", "patches"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/sandbox/guest/main.rs", "--edition=2024", "--crate-name=guest", "--target"]);
    rustc.arg(variable("TARGET")).arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join("guest"));
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols", "-Crelocation-model=static"]);
    rustc.args(["-Clink-arg=-nostartfiles", "-Clink-arg=-static"]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(rustc.status().expect("cannot run rustc").success(), "cannot compile src/sandbox/guest");
}
