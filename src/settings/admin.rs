//! The admin listener.

use std::path::PathBuf;

use super::Reader;
use super::listeners::https;
use crate::admin::{AdminSettings, LEAST_TOKEN_BYTES, Token, is_loopback};
use crate::server::Address;

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 6080;

pub fn read(reader: &mut Reader) -> AdminSettings {
    let host = reader.host("WEIR_ADMIN_HOST", DEFAULT_HOST);
    let port = match reader.text("WEIR_ADMIN_PORT") {
        // Kubernetes sets this for a Service named `weir-admin`.
        Some(link) if link.starts_with("tcp://") => None,
        Some(word) if word.trim().eq_ignore_ascii_case("off") => Some(None),
        _ => reader.number("WEIR_ADMIN_PORT", 0..=u16::MAX).map(Some),
    };
    let secret = secret(reader);
    let token = secret.as_deref().map(Token::admin);
    let tokens_file = reader.text("WEIR_ADMIN_TOKENS_FILE").map(PathBuf::from);
    let has_tokens = token.is_some() || tokens_file.is_some();
    let tls = https(reader, "WEIR_ADMIN_TLS_CERT", "WEIR_ADMIN_TLS_KEY");
    // Only the commands use it, and the service must not take it for a misspelling.
    authority(reader);
    let is_chosen = reader.is_set("WEIR_ADMIN_HOST") || port.is_some() || has_tokens || tls.is_some();
    let port = port.unwrap_or(Some(DEFAULT_PORT));
    if port.is_some() && !has_tokens && !is_loopback(&host) {
        reader.refuse(
            "WEIR_ADMIN_HOST",
            format!(
                "{host} is not a loopback address, so it needs WEIR_ADMIN_TOKEN or WEIR_ADMIN_TOKENS_FILE"
            ),
        );
    }
    let least_token_bytes = if port.is_none() || is_loopback(&host) { 0 } else { LEAST_TOKEN_BYTES };
    if secret.is_some_and(|secret| secret.len() < least_token_bytes) {
        let fix = "make one with `openssl rand -hex 32`";
        reader.refuse(
            "WEIR_ADMIN_TOKEN",
            format!("needs {LEAST_TOKEN_BYTES} characters, since {host} is not a loopback address; {fix}"),
        );
    }
    AdminSettings {
        least_token_bytes,
        address: port.map(|port| Address::Tcp { host, port }),
        is_chosen,
        token,
        tokens_file,
        tls,
    }
}

/// The file of authorities that the commands trust for the admin listener's certificate.
pub fn authority(reader: &mut Reader) -> Option<PathBuf> {
    reader.text("WEIR_ADMIN_CACERT").map(PathBuf::from)
}

/// Reads the admin token and trims it, since a secret that was read from a file often ends in a line break.
pub fn secret(reader: &mut Reader) -> Option<String> {
    let secret = reader.text("WEIR_ADMIN_TOKEN")?.trim().to_owned();
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        reader.refuse("WEIR_ADMIN_TOKEN", "must be printable ASCII without spaces, to fit in a header");
    }
    Some(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(variables: &[(&str, &str)]) -> (Option<String>, bool, String) {
        let mut reader = Reader::new(variables.iter().copied());
        let settings = read(&mut reader);
        assert!(!format!("{settings:?}{:?}", reader.errors).contains("s3cret"));
        (settings.address.map(|address| address.to_string()), settings.is_chosen, reader.errors.concat())
    }

    #[test]
    fn the_default_is_loopback_and_is_nobody_s_choice() {
        let default = (Some("127.0.0.1:6080".to_owned()), false, String::new());
        assert_eq!(outcome(&[]), default);
        assert_eq!(outcome(&[("WEIR_ADMIN_PORT", "tcp://10.0.0.1:6080")]), default);
        assert!(outcome(&[("WEIR_ADMIN_PORT", "6080")]).1);
        assert_eq!(outcome(&[("WEIR_ADMIN_PORT", "off")]).0, None);
    }

    #[test]
    fn any_other_address_needs_a_token() {
        for host in ["0.0.0.0", "::", "10.0.0.1", "weir.example", "127.0.0.1.example"] {
            assert!(outcome(&[("WEIR_ADMIN_HOST", host)]).2.contains("needs WEIR_ADMIN_TOKEN"), "{host}");
            assert_eq!(
                outcome(&[("WEIR_ADMIN_HOST", host), ("WEIR_ADMIN_TOKEN", "s3cret-0123456789\n")]).2,
                ""
            );
            assert!(
                outcome(&[("WEIR_ADMIN_HOST", host), ("WEIR_ADMIN_TOKEN", "s3cret")])
                    .2
                    .contains("16 characters")
            );
        }
        for host in ["127.0.0.2", "[::1]", "localhost"] {
            assert_eq!(outcome(&[("WEIR_ADMIN_HOST", host)]).2, "", "{host}");
        }
        for token in [" ", "s3cret word"] {
            assert!(outcome(&[("WEIR_ADMIN_TOKEN", token)]).2.contains("printable ASCII"));
        }
    }
}
