//! Two machines with a cache between them, and a web server that can misbehave.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, Mutex};

use super::Project;

/// Three stages. The middle one has a large file, and the last a symlink and a program.
pub const STAGES: &str = r#"
flag = option("flag", default = "fast")
first = run("first", "echo compiling; cp /in/text /out/text; echo only here > /out/extra", inputs = {"text": local("text")})
second = run("second", "cp /in/first/text /out; seq 700000 > /out/large", inputs = {"first": first})
last = run("last", "cp /in/second/* /bin/cat /out; echo $FLAG > /out/flag; ln -s text /out/link",
           inputs = {"second": second}, env = {"FLAG": flag})
"#;

/// A machine with [`STAGES`] and an empty store.
pub fn machine() -> Project {
    let project = Project::with_recipe(STAGES);
    project.write("text", "one\n");
    project
}

pub fn key(project: &Project) -> String {
    project.run(&["key"]).ok().stdout.trim().to_owned()
}

/// A machine that has built `last` and pushed it to a folder.
pub struct Publisher {
    pub project: Project,
    pub key: String,
    pub cache: String,
    pub digest: String,
}

impl Publisher {
    pub fn new() -> Self {
        let project = machine();
        let digest = super::digest(&project.build(&["last"]));
        let cache = project.path("the caché").display().to_string();
        project.run(&["push", "last", "--to", &cache]).ok();
        Self { key: key(&project), project, cache, digest }
    }

    /// The cache's files of one kind, smallest first.
    pub fn files(&self, kind: &str) -> Vec<PathBuf> {
        files(&self.cache, kind)
    }

    /// `cairn build --json last` on a new machine that trusts this one. It must give the same output.
    #[track_caller]
    pub fn pull(&self, url: &str, more: &[&str]) -> super::Run {
        let run =
            machine().run(&[&["build", "--json", "last", "--cache", url, "--trust", &self.key], more].concat()).ok();
        assert_eq!(super::digest(&run.json()), self.digest);
        run
    }
}

pub fn files(cache: &str, kind: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(Path::new(cache).join("v1").join(kind)).into_iter().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort_by_key(|path| path.metadata().unwrap().len());
    paths
}

/// Bytes that do not compress, the same for the same seed.
pub fn noise(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// A server process, which ends with this.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        // Not SIGKILL, which would leave a server's own children running.
        let _ =
            nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id().cast_signed()), nix::sys::signal::SIGTERM);
        let _ = self.0.wait();
    }
}

/// `cairn serve` and its URL.
pub fn serve(project: &Project, more: &[&str]) -> (Running, String) {
    let mut server = Running(project.spawn(&[&["serve", "--listen", "127.0.0.1:0"], more].concat()));
    let mut url = String::new();
    BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut url).unwrap();
    assert!(url.starts_with("http://127.0.0.1:"), "{url:?}");
    (server, url.trim().to_owned())
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    /// The whole head, in lower case.
    pub head: String,
    /// The file that was asked for.
    pub file: Option<Vec<u8>>,
}

pub struct Web {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Web {
    pub fn serving(cache: &str) -> Self {
        Self::misbehaving(cache, |_, _| false)
    }

    /// Serves `cache` under any prefix, but for the requests that `instead` says it has dealt with.
    pub fn misbehaving(
        cache: &str,
        instead: impl Fn(&Request, &mut TcpStream) -> bool + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (cache, requests) = (PathBuf::from(cache), web.requests.clone());
        let handle = Arc::new(move |mut stream: TcpStream| {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = Vec::from_iter(lines).join("\n");
            let Some(target) = head.split(' ').nth(1) else { return };
            let path = target.split('?').next().and_then(|path| Some(&path[path.find("v1/")?..]));
            let file = path.and_then(|path| std::fs::read(cache.join(path)).ok());
            let request = Request { target: target.to_owned(), head: head.to_lowercase(), file };
            requests.lock().unwrap().push(Request { file: None, ..request.clone() });
            if !instead(&request, &mut stream) {
                let body = request.file.as_deref().unwrap_or_default();
                let status = if request.file.is_some() { "200 OK" } else { "404 Not Found" };
                let headers = format!(
                    "Content-Length: {}\r\nETag: \"1\"\r\nLast-Modified: Wed, 02 Jan 1980 00:00:00 GMT\r\n",
                    body.len()
                );
                reply(&mut stream, status, &headers, if head.starts_with("HEAD") { b"" } else { body });
            }
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let handle = handle.clone();
                std::thread::spawn(move || handle(stream));
            }
        });
        web
    }

    /// The requests so far whose target holds `text`.
    pub fn requests(&self, text: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.target.contains(text)).cloned().collect()
    }
}

/// Gives true, for [`Web::misbehaving`]. The client may have hung up.
pub fn reply(stream: &mut TcpStream, status: &str, headers: &str, body: &[u8]) -> bool {
    let _ = stream
        .write_all(&[format!("HTTP/1.1 {status}\r\nConnection: close\r\n{headers}\r\n").as_bytes(), body].concat());
    true
}
