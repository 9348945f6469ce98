//! Why a server cannot be used.

use std::io;
use std::sync::Arc;

use fred::error::{Error, ErrorKind};

use super::error_reply::ErrorReplyKind;
use crate::tls;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub cause: Arc<str>,
}

/// Each kind asks something different of the operator, so an outage logs each kind once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Unreachable,
    /// The server accepted the connection, and closed it before the login was over.
    HungUp,
    Login,
    Tls,
    ReadOnly,
    /// The server answers every call with an error, such as BUSY or MISCONF.
    NotServing,
    /// Waiting will not help: the settings name something that Weir cannot use.
    Unusable,
}

impl FaultKind {
    /// Whether the fault points to Weir's settings, and not to a server that is away.
    pub fn blames_the_settings(self) -> bool {
        matches!(self, Self::HungUp | Self::Login | Self::Tls | Self::Unusable)
    }

    pub fn because(self, cause: impl Into<Arc<str>>) -> Fault {
        Fault { kind: self, cause: cause.into() }
    }
}

impl Fault {
    pub fn closed() -> Self {
        FaultKind::Unreachable.because("the connection was closed")
    }

    /// Explains a fault that came while a connection was being set up, with the login from `auth_variable`.
    pub fn while_logging_in(self, auth_variable: &str) -> Self {
        if self.kind == FaultKind::Login {
            return self.kind.because(format!("the login failed, so check {auth_variable}: {}", self.cause));
        }
        if self != Self::closed() && !["Connection reset by peer", "Broken pipe"].contains(&&*self.cause) {
            return self;
        }
        FaultKind::HungUp.because(
            "it hung up during the login. Likely causes: a TLS port without REDIS_TLS=true, a client \
             certificate that is missing or refused, a proxy with no Redis behind it, or twemproxy, \
             which Weir cannot use (name the Redis behind it)",
        )
    }

    /// The fault behind an error reply to a command that every usable server accepts.
    pub fn from_reply(reply: &str) -> Self {
        // Some servers repeat the arguments of a command they do not know, and AUTH's are secret.
        let cause = reply.split(", with args").next().unwrap_or(reply);
        match ErrorReplyKind::of(reply) {
            ErrorReplyKind::ReadOnly => FaultKind::ReadOnly.because("it is a read-only replica"),
            ErrorReplyKind::NotAuthenticated => FaultKind::Login.because(cause),
            ErrorReplyKind::NoPermission => FaultKind::Unusable.because(cause),
            _ if cause.contains("AUTH") => FaultKind::Login.because(cause),
            _ if cause.starts_with("ERR DB index") || cause.starts_with("ERR SELECT") => {
                FaultKind::Unusable.because(format!("it lacks the database that the URL names ({cause})"))
            }
            ErrorReplyKind::NotServing => FaultKind::NotServing.because(cause),
            _ => FaultKind::Unreachable.because(cause),
        }
    }

    /// Of the faults of several servers that were asked the same thing, the one that helps an operator most.
    /// The settings are called unusable only if every server says so.
    pub fn most_telling<'a>(faults: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let rank = |fault: &&Self| match fault.kind {
            FaultKind::Unusable => 0,
            FaultKind::Unreachable => 1,
            _ => 2,
        };
        faults.into_iter().max_by_key(rank).cloned()
    }
}

/// An error of the connection beneath TLS, or of TLS itself.
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let text = error.to_string();
        match (error.kind(), tls::explain(&text)) {
            (_, Some(cause)) => FaultKind::Tls.because(format!("TLS failed: {cause}")),
            (io::ErrorKind::InvalidData, None) => FaultKind::Tls.because(format!("TLS failed: {text}")),
            (io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset, None) => Self::closed(),
            (_, None) => FaultKind::Unreachable.because(text),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let details = error.details();
        match error.kind() {
            ErrorKind::Protocol => FaultKind::Unusable.because(
                "it does not speak the Redis protocol (memcached cannot check several limits \
                 atomically, and a TLS port needs REDIS_TLS=true)",
            ),
            // fred keeps only the Debug text of an I/O error.
            ErrorKind::IO => FaultKind::Unreachable.because(details.split('"').nth(1).unwrap_or(details)),
            ErrorKind::Canceled => Self::closed(),
            _ => Self::from_reply(details),
        }
    }
}
