//! The listeners, route configurations and clusters of one Envoy, from its bootstrap or its config dump.

use std::collections::HashMap;

use super::field::{Field, Findings};

#[derive(Default)]
pub struct Resources<'a> {
    pub listeners: Vec<Field<'a>>,
    /// The route configurations that came by RDS, by name.
    pub routes: HashMap<&'a str, Field<'a>>,
    /// The filters' configurations that came by ECDS, by the filter's name.
    pub filters: HashMap<&'a str, Field<'a>>,
    clusters: HashMap<&'a str, Field<'a>>,
    /// A bootstrap's `lds_config`, if the listeners that it delivers are not in the file.
    pub missing_listeners: Option<Field<'a>>,
    has_all_clusters: bool,
}

impl<'a> Resources<'a> {
    /// `None` if no document is a bootstrap or a config dump.
    pub fn find(documents: impl Iterator<Item = Field<'a>>) -> Option<Self> {
        let mut found = None::<Self>;
        for document in documents {
            if document.get("configs").is_set() {
                found.get_or_insert_default().add_dump(document.get("configs"));
            } else if document.get("static_resources").is_set() || document.get("dynamic_resources").is_set()
            {
                found.get_or_insert_default().add_bootstrap(document);
            }
        }
        found
    }

    fn add_bootstrap(&mut self, bootstrap: Field<'a>) {
        let (fixed, delivered) = (bootstrap.get("static_resources"), bootstrap.get("dynamic_resources"));
        self.listeners.extend(fixed.get("listeners").items());
        self.clusters.extend(fixed.get("clusters").items().filter_map(named));
        self.missing_listeners = Some(delivered.get("lds_config")).filter(|config| config.is_set());
        self.has_all_clusters = !delivered.get("cds_config").is_set();
    }

    /// A dump repeats the bootstrap's resources beside the delivered ones, so its bootstrap is not read. Nor are the
    /// listeners that are warming or draining, since they take no new requests.
    fn add_dump(&mut self, sections: Field<'a>) {
        let all = |list: &'static str| sections.items().flat_map(move |section| section.get(list).items());
        self.listeners.extend(all("static_listeners").map(|item| item.get("listener")));
        self.listeners.extend(all("dynamic_listeners").map(|item| item.get("active_state").get("listener")));
        self.routes.extend(all("dynamic_route_configs").filter_map(|item| named(item.get("route_config"))));
        self.filters.extend(all("ecds_filters").filter_map(|item| named(item.get("ecds_filter"))));
        let clusters = all("static_clusters").chain(all("dynamic_active_clusters"));
        self.clusters.extend(clusters.filter_map(|item| named(item.get("cluster"))));
        self.has_all_clusters = !self.clusters.is_empty();
    }

    /// Warns if calls to a filter's `rate_limit_service` cannot arrive.
    pub fn check_service(&self, service: Field<'a>, findings: &mut Findings) {
        // `google_grpc` needs no cluster, and always speaks HTTP/2.
        let reference = service.get("grpc_service").get("envoy_grpc").get("cluster_name");
        let Some(name) = reference.text() else { return };
        match self.clusters.get(name) {
            Some(cluster) if speaks_http2(*cluster) => {}
            Some(cluster) => findings.warn(
                *cluster,
                format!(
                    "the cluster {name:?} lacks HTTP/2, so every call to Weir fails; give it `HttpProtocolOptions` with \
                     `explicit_http_config: {{ http2_protocol_options: {{}} }}`"
                ),
            ),
            None if self.has_all_clusters => {
                findings.warn(reference, format!("there is no cluster {name:?}, so every call to Weir fails"));
            }
            None => {
                findings.note(reference, format!("the cluster {name:?} is not in this file, so it was not checked"));
            }
        }
    }
}

fn named(resource: Field<'_>) -> Option<(&str, Field<'_>)> {
    Some((resource.get("name").text()?, resource))
}

fn speaks_http2(cluster: Field<'_>) -> bool {
    let options = cluster.get("typed_extension_protocol_options");
    let (_, options) = options.entry("envoy.extensions.upstreams.http.v3.HttpProtocolOptions").unpack();
    // The cluster's own field is deprecated, and still works.
    let holders =
        [cluster, options.get("explicit_http_config"), options.get("use_downstream_protocol_config")];
    holders.iter().any(|holder| holder.get("http2_protocol_options").is_set())
        || options.get("auto_config").is_set()
}
