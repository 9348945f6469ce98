//! The calls of `Shape::Layered` over HTTP/1.1, as forward auth checks or to `/json`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};

use super::load::Load;
use super::tally::{Call, Outcome, Tally};
use crate::support::weir::Weir;

/// What forward auth needs in the rules to make the same descriptors.
pub const REQUESTS: &str = "requests:
  - [{ key: service, value: api }]
  - [{ key: client, header: x-client }]
  - [{ key: client, header: x-client }, { key: route, from: path }]
";

#[derive(Clone, Copy)]
pub enum Route {
    ForwardAuth,
    Json,
}

/// HTTP/1 has one open call on a connection, so there is a connection for each of the load's open calls.
pub struct Callers {
    route: Route,
    clients: u64,
    sockets: Vec<TcpStream>,
    random: fastrand::Rng,
}

impl Callers {
    pub fn connect(route: Route, load: Load, weir: &Weir) -> Self {
        let open = |_| {
            let socket = TcpStream::connect(("127.0.0.1", weir.port("PORT"))).unwrap();
            socket.set_nodelay(true).unwrap();
            socket
        };
        let sockets = (0..load.in_flight).map(open).collect();
        Self { route, clients: load.clients, sockets, random: fastrand::Rng::with_seed(1) }
    }

    /// Makes this many calls, which are the same ones each time.
    pub fn repeat(&mut self, calls: u64) -> Tally {
        self.random.seed(1);
        self.run_while(|sent| sent < calls)
    }

    /// Sends a new call whenever one is answered, while `goes_on` says so of the number sent, and then waits for the
    /// open ones.
    pub fn run_while(&mut self, goes_on: impl Fn(u64) -> bool) -> Tally {
        let Self { route, clients, sockets, random } = self;
        let mut count = 0;
        let mut send = |mut socket: &TcpStream| {
            goes_on(count).then(|| {
                count += 1;
                let call = route.call(random.u64(..*clients), random.char('a'..='d'));
                let now = Instant::now();
                socket.write_all(call.as_bytes()).unwrap();
                now
            })
        };
        let mut sent: Vec<Option<Instant>> = sockets.iter().map(&mut send).collect();
        let mut polled: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        let mut tally = Tally::default();
        while sent.iter().any(Option::is_some) {
            poll(&mut polled, None).unwrap();
            for (index, _) in polled.iter().enumerate().filter(|(_, polled)| !polled.revents().is_empty()) {
                let (outcome, due) = (receive(&sockets[index]), sent[index].take().unwrap());
                tally.calls.push(Call { due, from_flooder: false, outcome, took: due.elapsed() });
                sent[index] = send(&sockets[index]);
            }
        }
        tally
    }
}

impl Route {
    /// What nginx would send for a request from curl, or what curl itself would.
    fn call(self, client: u64, route: char) -> String {
        const CURL: &str = "Host: localhost\r\nUser-Agent: curl/8.5.0\r\nAccept: */*";
        match self {
            Self::ForwardAuth => format!(
                "GET /auth/bench HTTP/1.1\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Host: example.org\r\n\
                 X-Forwarded-Uri: /{route}\r\nX-Forwarded-For: 203.0.113.9\r\n{CURL}\r\nx-client: client-{client}\r\n\r\n"
            ),
            Self::Json => {
                let client = format!(r#"{{"key":"client","value":"client-{client}"}}"#);
                let service = r#"{"key":"service","value":"api"}"#;
                let route = format!(r#"{client},{{"key":"route","value":"/{route}"}}"#);
                let descriptors =
                    [service, &client, &route].map(|entries| format!(r#"{{"entries":[{entries}]}}"#));
                let body = format!(r#"{{"domain":"bench","descriptors":[{}]}}"#, descriptors.join(","));
                format!(
                    "POST /json HTTP/1.1\r\n{CURL}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                )
            }
        }
    }
}

/// Weir writes an answer in one piece, and on loopback it arrives so.
fn receive(mut socket: &TcpStream) -> Outcome {
    let mut answer = [0; 4096];
    let length = socket.read(&mut answer).unwrap();
    match answer[..length].get(..12).expect("the connection was closed") {
        b"HTTP/1.1 200" => Outcome::Admitted,
        b"HTTP/1.1 429" => Outcome::Refused,
        _ => Outcome::Error,
    }
}
