//! The xDS server, for rules that do not come from files.

use std::time::Duration;

use http::uri::Authority;
use serde_json::{Map, Value};

use super::Reader;
use crate::source::xds::{Backoff, XdsSettings};
use crate::tls::{ClientTls, SettingNames};

const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub fn settings(reader: &mut Reader) -> XdsSettings {
    let target = reader.parsed("CONFIG_GRPC_XDS_SERVER_URL", target);
    let size = reader.number("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", 0..=u32::MAX as usize);
    XdsSettings {
        target: target.unwrap_or_else(|| "localhost:18000".to_owned()),
        tls: tls(reader),
        node_id: reader.text_or("CONFIG_GRPC_XDS_NODE_ID", "default"),
        node_metadata: node_metadata(reader),
        headers: reader.headers("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", ':', str::to_owned),
        max_message_bytes: size.filter(|size| *size > 0).unwrap_or(MAX_MESSAGE_BYTES),
        backoff: backoff(reader),
        amendments: reader.text("WEIR_AMENDMENTS").map(Into::into),
    }
}

/// Reads the server's address in any form that grpc-go dials.
fn target(text: &str) -> Result<String, String> {
    if text.starts_with("unix:") {
        return Ok(text.to_owned());
    }
    let address = ["dns:///", "passthrough:///"].iter().find_map(|scheme| text.strip_prefix(scheme));
    let address = address.unwrap_or(text);
    let address = if address.starts_with(':') { format!("localhost{address}") } else { address.to_owned() };
    match address.parse::<Authority>() {
        Ok(parsed) if parsed.host() == address => Ok(format!("{address}:443")),
        Ok(parsed) if parsed.port_u16().is_some() && !address.contains('@') => Ok(address),
        _ => Err("expected host:port, dns:///host:port or unix:PATH".to_owned()),
    }
}

fn tls(reader: &mut Reader) -> Option<ClientTls> {
    const NAMES: [&str; 4] = [
        "CONFIG_GRPC_XDS_CLIENT_TLS_CERT",
        "CONFIG_GRPC_XDS_CLIENT_TLS_KEY",
        "CONFIG_GRPC_XDS_SERVER_TLS_CACERT",
        "CONFIG_GRPC_XDS_SERVER_TLS_SAN",
    ];
    if !reader.flag("CONFIG_GRPC_XDS_SERVER_USE_TLS", false) {
        NAMES.iter().for_each(|name| reader.ignore(name, "CONFIG_GRPC_XDS_SERVER_USE_TLS is off"));
        return None;
    }
    let [certificate, key, authority, server_name] = NAMES;
    let file = reader.text(authority).map(Into::into);
    Some(ClientTls {
        identity: reader.identity(certificate, key),
        server_name: reader.text(server_name),
        ..ClientTls::also_trusting(file, SettingNames { authority, server_name })
    })
}

fn node_metadata(reader: &mut Reader) -> Map<String, Value> {
    const NAME: &str = "CONFIG_GRPC_XDS_NODE_METADATA";
    let text = reader.text_or(NAME, "");
    if text.trim_start().starts_with('{') {
        let parsed = serde_json::from_str(&text);
        return parsed
            .map_err(|error| reader.refuse(NAME, format!("is not valid JSON: {error}")))
            .unwrap_or_default();
    }
    let items = || text.split(',').filter(|item| !item.is_empty());
    if items().any(|item| !item.contains('=')) {
        reader.notes.push(format!("{NAME} has an item that is not name=value, which is left out"));
    }
    items().filter_map(|item| item.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
}

fn backoff(reader: &mut Reader) -> Backoff {
    // Despite this variable's name, envoyproxy/ratelimit multiplies each pause by it.
    let factor = reader.number("XDS_CLIENT_BACKOFF_RANDOM_FACTOR", 0.0..=1000.0);
    Backoff {
        connect_retry: reader
            .duration("CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", Duration::from_secs(3)),
        initial: reader.duration("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", Duration::from_secs(10)),
        longest: reader.duration("XDS_CLIENT_BACKOFF_MAX_INTERVAL", Duration::from_secs(60)),
        growth: factor.filter(|factor| *factor > 1.0).unwrap_or(2.0),
        jitter: reader.flag("XDS_CLIENT_BACKOFF_JITTER", true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const XDS: (&str, &str) = ("CONFIG_TYPE", "grpc_xds_sotw");

    fn read(reader: &mut Reader, config_flag_given: bool) -> Option<XdsSettings> {
        crate::settings::rules::read(reader, config_flag_given.then(|| "rules".into())).xds
    }

    #[test]
    fn takes_the_targets_that_go_does() {
        for (given, meant) in [
            ("envoy-gateway:18001", "envoy-gateway:18001"),
            ("dns:///xds.mesh:15010", "xds.mesh:15010"),
            ("[::1]:18000", "[::1]:18000"),
            (":18000", "localhost:18000"),
            ("xds.mesh", "xds.mesh:443"),
            ("unix:///run/xds.sock", "unix:///run/xds.sock"),
        ] {
            assert_eq!(target(given).unwrap(), meant);
        }
        for bad in ["https://xds:18000", "xds:port", "xds:99999", "a b:1", "user@xds:1"] {
            assert!(target(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn node_metadata_is_json_or_pairs() {
        for text in [r#"{"zone": "a", "query": "b=c"}"#, "zone=a,query=b=c"] {
            let mut reader = Reader::new([("CONFIG_GRPC_XDS_NODE_METADATA", text)]);
            assert_eq!(
                Value::from(node_metadata(&mut reader)),
                serde_json::json!({ "zone": "a", "query": "b=c" })
            );
        }
    }

    #[test]
    fn header_values_are_never_shown() {
        for (value, errors) in [("authorization:Bearer s3cret", 0), ("Bearer s3cret", 1)] {
            let mut reader = Reader::new([XDS, ("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", value)]);
            let settings = read(&mut reader, false);
            assert_eq!(reader.errors.len(), errors);
            assert!(!format!("{settings:?} {:?}", reader.errors).contains("s3cret"));
        }
    }

    #[test]
    fn half_an_identity_stops_the_start() {
        let tls = ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true");
        let mut reader = Reader::new([XDS, tls, ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "tls.key")]);
        read(&mut reader, false);
        assert!(
            reader.errors[0].contains("TLS_CERT: must name a PEM file when CONFIG_GRPC_XDS_CLIENT_TLS_KEY")
        );
    }

    #[test]
    fn the_config_flag_beats_xds_and_says_so() {
        let mut reader = Reader::new([XDS, ("CONFIG_GRPC_XDS_NODE_ID", "edge")]);
        assert!(read(&mut reader, true).is_none());
        assert_eq!(reader.notes.len(), 2);
    }
}
