//! Where the admin API listens, its certificate, and the tokens that it asks for.

use std::path::PathBuf;

use super::tokens::Token;
use crate::server::{Address, BindError, Listener, TlsSettings};

#[derive(Clone, Debug)]
pub struct AdminSettings {
    /// The listener's address, or `None` if it is turned off.
    pub address: Option<Address>,
    /// Whether the operator set the address. If so, failing to bind it stops the start.
    pub is_chosen: bool,
    pub token: Option<Token>,
    pub tokens_file: Option<PathBuf>,
    pub least_token_bytes: usize,
    pub tls: Option<TlsSettings>,
}

impl AdminSettings {
    /// Opens the listener. A default port that is taken only gets a warning, since a deployment that never
    /// asked for the admin API must not fail to start because of it.
    pub fn bind(&self, max_connections: usize) -> Result<Option<Listener>, BindError> {
        let bind = |address| Listener::bind("the admin API", address, max_connections);
        self.address.as_ref().map(bind).transpose().or_else(|error| {
            if self.is_chosen {
                return Err(error);
            }
            tracing::warn!("{error}; going on without it, unless WEIR_ADMIN_PORT names another port");
            Ok(None)
        })
    }
}
