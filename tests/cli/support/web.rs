//! A web server on loopback that answers with exactly the bytes that a test gives it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use sha2::Digest;

#[derive(Clone, Debug)]
pub struct Asked {
    /// A path, or a whole URL if the server was asked as a proxy.
    pub target: String,
    headers: Vec<String>,
}

impl Asked {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

pub struct Web {
    /// With no `/` at the end.
    pub url: String,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl Web {
    /// `answer` is also told how many requests came before. The connection closes after each answer.
    pub fn serve(answer: impl Fn(&Asked, usize) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self { url: format!("http://{}", listener.local_addr().unwrap()), asked: Arc::default() };
        let log = web.asked.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let headers: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(target) = headers.first().and_then(|line| line.split(' ').nth(1)) else { continue };
                let asked = Asked { target: target.to_owned(), headers };
                let earlier = log.lock().unwrap().len();
                log.lock().unwrap().push(asked.clone());
                let _ = stream.write_all(&answer(&asked, earlier));
            }
        });
        web
    }

    /// Serves the files in `folder`.
    pub fn of_folder(folder: std::path::PathBuf) -> Self {
        Self::serve(move |asked, _| match std::fs::read(folder.join(&asked.target.split('?').next().unwrap()[1..])) {
            Ok(bytes) => reply("200 OK", &bytes),
            Err(_) => reply("404 Not Found", b""),
        })
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }
}

/// `status` may go on with header lines.
pub fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(sha2::Sha256::digest(bytes))
}
