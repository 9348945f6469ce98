//! The requests that the load generator sends, in the domain `bench`.

use std::io::Write;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// One descriptor: the client.
    Single,
    /// The service, the client, and the client with one of four routes.
    Layered,
    /// `Layered`, with nine calls in ten from one client that is over its limit.
    Flood,
    /// The client, and the client with each of two routes: three limits, and none that clients share.
    Tenant,
    /// This many descriptors, each with a new client of 40 bytes.
    EverNew(u64),
    /// These messages, in turn.
    Given(&'static [Vec<u8>]),
}

pub struct Request<'a> {
    /// A `RateLimitRequest`.
    pub message: &'a [u8],
    pub from_flooder: bool,
}

pub struct Workload {
    shape: Shape,
    clients: u64,
    random: fastrand::Rng,
    pub sent: u64,
    client: Vec<u8>,
    message: Vec<u8>,
}

impl Workload {
    pub fn new(shape: Shape, clients: u64) -> Self {
        Self {
            shape,
            clients,
            random: fastrand::Rng::with_seed(1),
            sent: 0,
            client: Vec::new(),
            message: Vec::new(),
        }
    }

    /// Encoded by hand, because the generator shares its cores with the service.
    pub fn next_request(&mut self) -> Request<'_> {
        let Self { client, message, random, .. } = self;
        let from_flooder = self.shape == Shape::Flood && random.u8(..10) > 0;
        message.clear();
        field(message, 1, |out| out.extend(b"bench"));
        match self.shape {
            Shape::EverNew(count) => {
                for number in self.sent * count..(self.sent + 1) * count {
                    descriptor(message, &[("client", fill(client, format_args!("{number:040}")))]);
                }
            }
            Shape::Given(messages) => message.clone_from(&messages[self.sent as usize % messages.len()]),
            Shape::Single | Shape::Tenant => {
                let client = fill(client, format_args!("client-{}", random.u64(..self.clients)));
                descriptor(message, &[("client", client)]);
                if self.shape == Shape::Tenant {
                    for route in [b'*', random.u8(b'a'..=b'd')] {
                        descriptor(message, &[("client", client), ("route", &[b'/', route])]);
                    }
                }
            }
            Shape::Layered | Shape::Flood => {
                let client = if from_flooder {
                    b"flooder"
                } else {
                    fill(client, format_args!("client-{}", random.u64(..self.clients)))
                };
                descriptor(message, &[("service", b"api")]);
                descriptor(message, &[("client", client)]);
                descriptor(message, &[("client", client), ("route", &[b'/', random.u8(b'a'..=b'd')])]);
            }
        }
        self.sent += 1;
        Request { message, from_flooder }
    }
}

fn fill<'a>(buffer: &'a mut Vec<u8>, text: std::fmt::Arguments) -> &'a [u8] {
    buffer.clear();
    buffer.write_fmt(text).unwrap();
    buffer
}

/// Appends a length-delimited field of under 128 bytes.
fn field(out: &mut Vec<u8>, number: u8, body: impl FnOnce(&mut Vec<u8>)) {
    out.extend([number << 3 | 2, 0]);
    let start = out.len();
    body(out);
    out[start - 1] = (out.len() - start) as u8;
}

fn descriptor(out: &mut Vec<u8>, entries: &[(&str, &[u8])]) {
    field(out, 2, |out| {
        for (key, value) in entries {
            field(out, 1, |out| {
                field(out, 1, |out| out.extend(key.bytes()));
                field(out, 2, |out| out.extend(*value));
            });
        }
    });
}
