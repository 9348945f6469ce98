//! Signs that a log's addresses or durations are not what they were taken for, each with the flag that settles it.

use std::net::IpAddr;

use super::record::LoggedRequest;
use super::sample::shown;
use crate::rules::counted;
use crate::rules::requests::client_address;

/// Fewer requests may well all be one client's.
const MANY_REQUESTS: u64 = 100;

#[derive(Default)]
pub struct Doubts {
    requests: u64,
    without_address: u64,
    /// The first text that stood in an address's place, and its field.
    not_an_address: Option<String>,
    maybe_from_balancer: u64,
    first_address: Option<IpAddr>,
    has_other_address: bool,
    has_duration_without_unit: bool,
}

impl Doubts {
    pub fn count(&mut self, logged: &LoggedRequest<'_>) {
        self.requests += 1;
        self.has_duration_without_unit |= logged.has_doubtful_duration();
        self.maybe_from_balancer += u64::from(logged.may_be_from_balancer());
        let found = logged.part("address");
        if let Some(address) = found.and_then(|(_, text)| client_address(text)) {
            self.has_other_address |= *self.first_address.get_or_insert(address) != address;
            return;
        }
        self.without_address += 1;
        if let Some((field, text)) = found {
            self.not_an_address.get_or_insert_with(|| format!(" `{field}` has \"{}\".", shown(text)));
        }
    }

    pub fn about_addresses(&self) -> impl Iterator<Item = String> {
        let missing = (self.without_address > 0).then(|| {
            format!(
                "There is no address in {}, so no limit by address applied there.{} Name its field with --field address=FIELD.",
                counted(self.without_address as usize, "request"),
                self.not_an_address.as_deref().unwrap_or_default(),
            )
        });
        let balancer = if 2 * self.maybe_from_balancer > self.requests {
            Some(
                "In most requests X-Forwarded-For has another address than the one that was taken. Behind a load balancer, \
                 give --trusted-proxies 2; otherwise --trusted-proxies 1."
                    .to_owned(),
            )
        } else {
            let only =
                self.first_address.filter(|_| !self.has_other_address && self.requests >= MANY_REQUESTS);
            only.map(|address| {
                format!("The only address is {address}. If that is a load balancer's, name the client's with --field address=FIELD.")
            })
        };
        missing.into_iter().chain(balancer)
    }

    pub fn about_durations(&self) -> Option<String> {
        let note = "The log does not show the unit of its durations, so they were taken as milliseconds. Give it with --duration-unit.";
        self.has_duration_without_unit.then(|| note.to_owned())
    }
}
