//! A client of the file routes, and an upload that a test sends piece by piece.

use std::fs;
use std::path::{Path, PathBuf};

use reqwest::{RequestBuilder, Response};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

pub const MIB: usize = 1 << 20;

pub fn with_files() -> Setup {
    Setup::new().set("profiles.default.files", "true").without_rates().env("RUST_LOG", "info")
}

/// No two blocks of it are alike, so one in the wrong place is noticed.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

pub fn encoded(path: &str) -> String {
    url::form_urlencoded::byte_serialize(path.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The folder of a user who has a local token, in the storage that `users_dir` starts with.
pub fn folder_in(users_dir: &Path, subject: &str) -> PathBuf {
    let mut hash = Sha256::new();
    for part in ["jangate", "", subject] {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    users_dir.join("v1").join(hex::encode(&hash.finalize()[..16]))
}

pub fn folder_of(gateway: &Gateway, subject: &str) -> PathBuf {
    folder_in(&gateway.data_dir().join("users"), subject)
}

/// A user's default project, which is made if it is missing.
pub fn project_of(gateway: &Gateway, subject: &str) -> PathBuf {
    let project = folder_of(gateway, subject).join("workspace/default");
    fs::create_dir_all(&project).unwrap();
    project
}

/// The sizes of the files in a user's folder that the gateway has open.
pub fn open_files(gateway: &Gateway, subject: &str) -> Vec<u64> {
    let folder = folder_of(gateway, subject);
    let all = fs::read_dir(format!("/proc/{}/fd", gateway.pid)).unwrap().flatten();
    let own = all.filter(|it| fs::read_link(it.path()).is_ok_and(|it| it.starts_with(&folder)));
    let own = own.filter_map(|it| fs::metadata(it.path()).ok());
    own.filter(|it| it.is_file()).map(|it| it.len()).collect()
}

#[track_caller]
pub fn assert_refused((status, problem): (u16, Value), expected: u16, part: &str) {
    assert_eq!(status, expected, "{problem}");
    assert_has(problem, part);
}

pub struct User<'a> {
    pub gateway: &'a Gateway,
    pub token: String,
}

impl<'a> User<'a> {
    pub fn alice(gateway: &'a Gateway) -> Self {
        Self { gateway, token: gateway.token.clone() }
    }

    pub async fn named(gateway: &'a Gateway, subject: &str) -> Self {
        Self { gateway, token: gateway.token_for(subject, &[]).await }
    }

    /// `path` is what follows `/v1/files/`, as it is sent.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let url = self.gateway.url(&format!("/v1/files/{path}"));
        http().request(method.parse().unwrap(), url).bearer_auth(&self.token)
    }

    pub async fn call(&self, method: &str, path: &str) -> (u16, Value) {
        soon("the reply", HttpLease::outcome(self.request(method, path))).await
    }

    pub async fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) -> (u16, Value) {
        soon("the upload", HttpLease::outcome(self.request("PUT", path).body(bytes.into()))).await
    }

    pub async fn store(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        let (status, answer) = self.put(path, bytes).await;
        assert_eq!(status, 200, "{answer}");
    }

    pub async fn get(&self, path: &str) -> Response {
        soon("the download", self.request("GET", path).send()).await.unwrap()
    }

    pub async fn read(&self, path: &str) -> Vec<u8> {
        let response = self.get(path).await;
        assert_eq!(response.status(), 200, "{path}");
        response.bytes().await.unwrap().into()
    }

    pub async fn list(&self, query: &str) -> (u16, Value) {
        self.gateway.request("GET", &format!("/v1/files?{query}"), &self.token, Value::Null).await
    }

    pub async fn paths(&self, query: &str) -> Vec<String> {
        let (status, list) = self.list(query).await;
        assert_eq!(status, 200, "{list}");
        let files = list["files"].as_array().unwrap().iter();
        files.map(|it| it["path"].as_str().unwrap().into()).collect()
    }

    /// Sends only a request's head, with its path as it is written.
    pub async fn begin(&self, method: &str, path: &str, headers: &str) -> RawRequest {
        let mut request = RawRequest(TcpStream::connect(self.gateway.address).await.unwrap());
        let common = format!("host: localhost\r\nauthorization: Bearer {}", self.token);
        let head = format!("{method} /v1/files/{path} HTTP/1.1\r\n{common}\r\n{headers}\r\n\r\n");
        request.send(head.as_bytes()).await;
        request
    }

    /// Returns once the gateway has admitted the upload, and waits for its body.
    pub async fn begin_upload(&self, path: &str, length: Option<usize>) -> RawRequest {
        let framing = length.map(|length| format!("content-length: {length}"));
        let framing = framing.unwrap_or("transfer-encoding: chunked".into());
        let mut upload =
            self.begin("PUT", path, &format!("expect: 100-continue\r\n{framing}")).await;
        assert_eq!(upload.reply().await, (100, Value::Null));
        upload
    }
}

pub struct RawRequest(pub TcpStream);

impl RawRequest {
    pub async fn send(&mut self, bytes: &[u8]) {
        soon("room to send", self.0.write_all(bytes)).await.unwrap();
    }

    pub async fn send_chunk(&mut self, bytes: &[u8]) {
        self.send(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()).await;
    }

    pub async fn reply(&mut self) -> (u16, Value) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(soon("the reply", self.0.read_u8()).await.unwrap().into());
        }
        let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body).await.unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_slice(&body).unwrap_or_default())
    }
}
