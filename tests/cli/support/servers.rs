//! Real servers on loopback, which `.ci/servers` installs.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use super::cache::Running;
use super::{Project, wait_for};

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

pub fn start(command: &mut Command, address: &str) -> Running {
    let server = Running(command.stdout(Stdio::null()).spawn().expect("run .ci/servers, which installs the server"));
    wait_for("the server", || TcpStream::connect(address).ok());
    server
}

/// nginx in the folder of `host`, with one `server` block that listens at `address`.
pub fn nginx(host: &Project, site: &str, address: &str) -> Running {
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; master_process off; pid pid; error_log stderr crit; events {{}}
         http {{ access_log off; {temporary} server {{ {site} }} }}"
    );
    let mut nginx = Command::new("nginx");
    nginx.args(["-e", "stderr", "-p"]).arg(host.path("")).arg("-c").arg(host.write("nginx.conf", config));
    start(&mut nginx, address)
}
