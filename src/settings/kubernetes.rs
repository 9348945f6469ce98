//! The ConfigMaps, for rules that come from the Kubernetes API.

use std::collections::BTreeSet;

use super::Reader;
use crate::source::kubernetes::KubernetesSettings;

pub fn settings(reader: &mut Reader) -> KubernetesSettings {
    let host = reader.text_or("KUBERNETES_SERVICE_HOST", "kubernetes.default.svc");
    let port = reader.number("KUBERNETES_SERVICE_PORT", 1..=u16::MAX).unwrap_or(443);
    let names = |text: &str| text.split(',').map(name).collect::<Result<BTreeSet<_>, _>>();
    KubernetesSettings {
        server: if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") },
        namespaces: Vec::from_iter(reader.parsed("WEIR_KUBERNETES_NAMESPACES", names).unwrap_or_default()),
        selector: reader.text_or("WEIR_KUBERNETES_SELECTOR", "weir/rules=true"),
        last_good: reader
            .parsed("WEIR_KUBERNETES_LAST_GOOD", name)
            .unwrap_or_else(|| "weir-last-good".to_owned()),
    }
}

fn name(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_valid =
        !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    is_valid
        .then(|| text.to_owned())
        .ok_or_else(|| "a name in Kubernetes has only a-z, 0-9, `-` and `.`".to_owned())
}
