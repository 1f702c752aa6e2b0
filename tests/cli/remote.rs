//! Remote execution. The tests that need buildbox-casd and nginx are run by `.ci/servers`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{SIGINT, kill};
use nix::unistd::Pid;

use crate::support::cache::{Running, noise};
use crate::support::servers::{free_address, nginx, start};
use crate::support::{Project, Run, digest, wait_for};

const RECIPE: &str = r#"
pause = option("pause", default = "0")
first = run("first", """
    echo compiling; cp -R /in/data /out; ln -s /absolute /out/link; : > "/out/$(printf 'not\\377text')"
    { id; uname -a; stat -c '%Y %a' /in/data/small; cairn-step uname; } > /out/world; seq 1500000 > /out/large
    """, inputs = {"data": local("data")})
last = run("last", "sleep $PAUSE; cp -R /in/first/. /out; wc -c /out/large > /out/size", inputs = {"first": first}, env = {"PAUSE": pause})
fails = run("fails", "echo 'x.c:1:1: error: no good'; exit 3")
hangs = run("hangs", "sleep 100", timeout = "1s")
pair = tree({name: run(name, "sleep %s; cp /in/own /out" % pause, inputs = {"own": local(name)}) for name in ["one", "two"]})
"#;

fn machine() -> Project {
    let project = Project::with_recipe(RECIPE);
    project.write("data/small", "small");
    project.write("data/large", noise("large", 9_000_000));
    project.write("one", "only in one");
    project.write("two", "only in two");
    project
}

/// buildbox-casd, behind a relay that counts what is sent and can drop its connections.
struct Farm {
    /// First, so that it ends before its folder goes.
    _server: Running,
    host: Project,
    address: String,
    url: String,
    sent: Arc<AtomicUsize>,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Farm {
    fn start(more: &[&str]) -> Self {
        let (host, address) = (Project::new(), free_address());
        let folder = PathBuf::from(std::env::var_os("BUILDBOX").expect("run .ci/servers, which installs buildbox"));
        let mut casd = Command::new(folder.join("buildbox-casd"));
        casd.arg(format!("--bind={address}")).arg(format!("--buildbox-run={}", folder.join("buildbox-run").display()));
        let server = start(casd.args(more).arg(host.path("cas")).env("BUILDBOX_STAGER", "copy-or-link"), &address);

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("grpc://{}", listener.local_addr().unwrap());
        let farm = Self { host, address, url, sent: Arc::default(), connections: Arc::default(), _server: server };
        let (address, sent, connections) = (farm.address.clone(), farm.sent.clone(), farm.connections.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(&address).unwrap();
                relay(&client, &server, sent.clone());
                relay(&server, &client, Arc::default());
                connections.lock().unwrap().push(client);
            }
        });
        farm
    }

    fn flags<'a>(&'a self, arguments: &[&'a str]) -> Vec<&'a str> {
        let identity = ["--remote-property=unixUID=1000", "--remote-property=unixGID=1000"];
        [&["build", "--json", "--remote", &self.url], &identity[..], arguments].concat()
    }

    fn blobs(&self) -> Vec<PathBuf> {
        self.host.sh("find cas/cas/objects -type f").lines().map(|path| self.host.path(path)).collect()
    }
}

fn relay(from: &TcpStream, to: &TcpStream, count: Arc<AtomicUsize>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(size @ 1..) = from.read(&mut buffer)
            && to.write_all(&buffer[..size]).is_ok()
        {
            count.fetch_add(size, SeqCst);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// The processes of `sleep SECONDS`.
fn sleepers(seconds: &str) -> Vec<PathBuf> {
    let is_it = |process: &PathBuf| {
        std::fs::read(process.join("cmdline")).is_ok_and(|words| words == format!("sleep\0{seconds}\0").as_bytes())
    };
    std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(is_it).collect()
}

#[test]
#[ignore = "needs buildbox; run .ci/servers"]
fn a_farm_gives_the_local_bytes_and_failures_and_is_sent_only_what_it_lacks() {
    let (farm, project) = (Farm::start(&[]), machine());
    let local = digest(&machine().build(&["last"]));
    let built = project.run(&farm.flags(&["last"])).ok().json();
    assert_eq!((digest(&built), &built["built"]), (local.clone(), &2.into()));
    project.run(&["why", "last"]).ok().says(&format!("sandbox at {}", farm.url));
    assert_eq!(project.run(&["log", "first"]).ok().stdout, "compiling\n");
    project.run(&["verify"]).ok();

    let (other, before) = (machine(), farm.sent.load(SeqCst));
    other.write("data/small", "changed");
    other.run(&farm.flags(&["last"])).ok();
    assert!(farm.sent.load(SeqCst) - before < 4_000_000, "not the root, the large file or cairn again");

    project.run(&farm.flags(&["fails"])).exits(1).says("exit status 3").says("error: no good");
    project.run(&["log", "fails"]).ok().says("error: no good");
    project.run(&farm.flags(&["hangs"])).exits(1).says("timed out after 1s");
    let confined = machine().run(&farm.flags(&["last", "--sandbox=landlock"])).ok().json();
    assert_eq!(digest(&confined), local);

    // The service now answers from its own cache, with bytes that are not what it says they are.
    for blob in farm.blobs() {
        if let Some(bytes) = std::fs::read(&blob).ok().filter(|bytes| bytes.starts_with(b"{\"exit\"")) {
            std::fs::remove_file(&blob).unwrap();
            std::fs::write(&blob, bytes.to_ascii_uppercase()).unwrap();
        }
    }
    let cheated = machine();
    cheated.run(&farm.flags(&["last"])).exits(1).says("other bytes than its hash says");
    assert_eq!(cheated.build(&["last"])["built"], 2);
}

#[test]
#[ignore = "needs buildbox; run .ci/servers"]
fn actions_run_side_by_side_outlive_a_dropped_connection_and_end_on_ctrl_c() {
    let (farm, project) = (Farm::start(&[]), machine());
    let build = project.spawn(&farm.flags(&["pair", "-j1", "-Dpause=5.01"]));
    let running = wait_for("both scripts at once", || Some(sleepers("5.01")).filter(|found| found.len() == 2));
    farm.connections.lock().unwrap().drain(..).for_each(|connection| connection.shutdown(Shutdown::Both).unwrap());
    let waiter = std::thread::spawn(|| Run::wait(build));
    while !waiter.is_finished() {
        assert!(sleepers("5.01").iter().all(|process| running.contains(process)), "a script was started again");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert_eq!(waiter.join().unwrap().ok().json()["built"], 2);

    let build = project.spawn(&farm.flags(&["pair", "-Dpause=100.02"]));
    wait_for("the scripts", || (sleepers("100.02").len() == 2).then_some(()));
    kill(Pid::from_raw(build.id().cast_signed()), SIGINT).unwrap();
    Run::wait(build).exits(130).never_says("warning");
    wait_for("the farm to stop them", || sleepers("100.02").is_empty().then_some(()));
}

#[test]
#[ignore = "needs buildbox; run .ci/servers"]
fn blobs_that_are_evicted_while_an_action_waits_are_sent_again() {
    let (farm, project) = (Farm::start(&["--jobs=1"]), machine());
    let build = project.spawn(&farm.flags(&["pair", "-Dpause=2.03"]));
    wait_for("the first script", || sleepers("2.03").pop());
    let holds_an_input = |blob: &PathBuf| {
        blob.metadata().unwrap().len() < 100
            && std::fs::read(blob).unwrap().windows(8).any(|bytes| bytes == b"only in ")
    };
    let inputs = wait_for("both uploads", || {
        Some(Vec::from_iter(farm.blobs().into_iter().filter(holds_an_input))).filter(|found| found.len() == 2)
    });
    inputs.iter().for_each(|blob| std::fs::remove_file(blob).unwrap());
    assert_eq!(Run::wait(build).ok().json()["built"], 2);
    assert_eq!(project.read("result/two/own"), "only in two");
    assert!(inputs.iter().any(|blob| blob.exists()));
}

#[test]
#[ignore = "needs buildbox and nginx; run .ci/servers"]
fn tls_a_client_certificate_a_token_and_an_instance_reach_the_service() {
    let (farm, project, address) = (Farm::start(&["--local-server-instance=team/a"]), machine(), free_address());
    project.sh("make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
            -subj /CN=$name -keyout $name.key -out $name.pem \"$@\" 2>/dev/null; }
        make ca; for name in server client; do
            make $name -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE; done");
    let site = format!(
        "listen {address} ssl http2; ssl_certificate server.pem; ssl_certificate_key server.key; client_max_body_size 0;
         ssl_client_certificate ca.pem; ssl_verify_client on;
         location / {{ if ($http_authorization != 'Bearer dummy') {{ return 401; }} grpc_pass {}; }}",
        farm.address
    );
    let _proxy = nginx(&project, &site, &address);
    let url = format!("grpcs://{address}");
    let settings = "instance = 'team/a'\nca = 'ca.pem'\ncertificate = 'client.pem'\nkey = 'client.key'";
    project.write(
        "config.toml",
        format!("[remotes.'{url}']\n{settings}\nproperties = {{ unixUID = '1000', unixGID = '1000' }}"),
    );
    project.write("token", "\u{feff}Bearer dummy\r\n");

    let run = |more: &[&str]| project.run(&[&["build", "pair", "--remote", &url], more].concat()).never_says("dummy");
    run(&["--remote-header=authorization=@token"]).exits(1).says("certificate");
    run(&["--config=config.toml", "--remote-header=authorization=dummy"]).exits(1).says("401 Unauthorized");
    run(&["--config=config.toml", "--remote-header=authorization=@token", "--remote-instance=other"]).exits(1);
    run(&["--config=config.toml", "--remote-header=authorization=@token"]).ok().says("2 built");
}

#[test]
fn a_wrong_service_is_named_at_once_and_only_when_a_script_must_run() {
    let project = machine();
    for url in ["http://127.0.0.1:1", "127.0.0.1:1", "grpc://user:dummy@127.0.0.1:1", "grpc://127.0.0.1:1/instance"] {
        project.run(&["build", "pair", "--remote", url]).exits(2).says("is not grpc://HOST:PORT").never_says("dummy");
    }
    let closed = format!("grpc://{}", free_address());
    let run = |more: &[&str]| project.run(&[&["build", "pair", "--remote", &closed], more].concat());
    run(&["--remote-header", "Bearer dummy"]).exits(2).says("NAME=VALUE").never_says("dummy");
    run(&["--remote-header", "key=dummy\nother: 1"]).exits(2).says("one line").never_says("dummy");
    run(&["--remote-header", "authorization: Basic dummy=="]).exits(2).says("plain name").never_says("dummy");
    project.write("config.toml", "[remotes.'grpc://127.0.0.1:1']\nheaders = 'authorization=dummy'");
    run(&["--config=config.toml"]).exits(2).says("is a table").never_says("dummy");
    run(&["--remote-ca", "one"]).exits(2).says("has no TLS");
    run(&[]).exits(1).says(&closed).says("Connection refused");
    project.build(&["pair"]);
    run(&[]).ok();
}
