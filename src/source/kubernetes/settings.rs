//! Which ConfigMaps hold the rules.

#[derive(Clone, Debug)]
pub struct KubernetesSettings {
    /// The API server, as `host:port`.
    pub server: String,
    /// Empty for all of them.
    pub namespaces: Vec<String>,
    pub selector: String,
    /// The ConfigMap in Weir's own namespace that keeps the last good rules.
    pub last_good: String,
}
