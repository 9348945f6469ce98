//! A blocking HTTP client. Each request has a connection of its own.

use std::io::{Read, Write};
use std::net::TcpStream;

use http::{HeaderMap, Request};
use ureq::Agent;

use super::process::PATIENCE;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    /// Fails the test if the header came twice.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        assert!(self.headers.get_all(name).iter().count() <= 1, "{name} is repeated in {self:?}");
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

#[track_caller]
pub fn get(url: &str, headers: &[(&str, &str)]) -> Answer {
    send("GET", url, headers, "").unwrap()
}

#[track_caller]
pub fn post(url: &str, body: &str) -> Answer {
    send("POST", url, &[], body).unwrap()
}

/// For a caller that keeps its connection open.
pub fn agent() -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
    config.timeout_global(Some(PATIENCE)).build().new_agent()
}

pub fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Result<Answer, ureq::Error> {
    let agent = agent();
    let request = Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response =
        if body.is_empty() { agent.run(request.body(())?) } else { agent.run(request.body(body)?) };
    let (head, mut body) = response?.into_parts();
    let body = body.with_config().limit(u64::MAX).lossy_utf8(true).read_to_string()?;
    Ok(Answer { status: head.status.as_u16(), headers: head.headers, body })
}

/// Sends bytes that a well-behaved client would not, and leaves the connection open.
pub fn open(port: u16, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// All that arrives until the peer closes the connection. Fails the test if it never does.
#[track_caller]
pub fn read_until_closed(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The number on the line `name: number` of a page of statistics.
pub fn number_in(page: &str, name: &str) -> Option<u64> {
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok())
}

/// Closes the connection, and returns once the server has closed its end too.
pub fn hang_up(mut stream: TcpStream) {
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}
