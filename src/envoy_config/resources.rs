//! The listeners, route configurations and clusters of each Envoy, in whatever form a tool has printed them.

use std::collections::HashMap;

use super::field::{Field, Findings};
use super::patches::Patch;

/// Envoy's major and minor version.
pub type Version = (u64, u64);

/// A cluster has one of these fields. In a list, nothing else shows that it is one.
const CLUSTER_FIELDS: [&str; 5] =
    ["connect_timeout", "load_assignment", "eds_cluster_config", "cluster_type", "lb_policy"];

const EXPLICIT_HTTP2: &str = "`explicit_http_config: { http2_protocol_options: {} }`";

#[derive(Default)]
pub struct Resources<'a> {
    pub listeners: Vec<Field<'a>>,
    /// The route configurations that came by RDS, by name.
    pub routes: HashMap<&'a str, Field<'a>>,
    /// The filters' configurations that came by ECDS, by the filter's name.
    pub filters: HashMap<&'a str, Field<'a>>,
    pub patches: Vec<Patch<'a>>,
    clusters: HashMap<&'a str, Field<'a>>,
    /// A bootstrap's `lds_config`, if the listeners that it delivers are not in the files.
    pub missing_listeners: Option<Field<'a>>,
    has_all_clusters: bool,
    /// Only a dump has it.
    pub version: Option<Version>,
}

/// What all files hold together.
#[derive(Default)]
pub struct Inventory<'a> {
    dumps: Vec<Resources<'a>>,
    bootstraps: Vec<Resources<'a>>,
    /// Lists of resources, sections of a dump and patches, which are taken to be parts of one Envoy.
    parts: Resources<'a>,
}

impl<'a> Inventory<'a> {
    /// Returns whether there was anything of Envoy's. `egctl` nests its output by namespace and pod, and `kubectl` has
    /// lists.
    pub fn add(&mut self, field: Field<'a>) -> bool {
        let has = |name| field.get(name).is_set();
        if field.is_list() {
            return field.items().filter(|item| self.add(*item)).count() > 0;
        } else if let Some(kind) = field.get("kind").text().filter(|kind| !kind.ends_with("List")) {
            self.parts.add_patches(field);
            return kind == "EnvoyFilter";
        } else if field.get("configs").is_list() {
            let mut dump = Resources::default();
            if field.get("configs").items().filter(|section| dump.add_section(*section)).count() == 0 {
                return false;
            }
            dump.has_all_clusters = !dump.clusters.is_empty();
            self.dumps.push(dump);
        } else if has("static_resources") || has("dynamic_resources") {
            self.bootstraps.push(Resources::of_bootstrap(field));
        } else if has("filter_chains") || has("default_filter_chain") {
            self.parts.listeners.push(field);
        } else if has("virtual_hosts") {
            self.parts.routes.extend(named(field));
        } else if has("name") && CLUSTER_FIELDS.into_iter().any(has) {
            self.parts.clusters.extend(named(field));
        } else {
            // A dump's bootstrap, printed alone, is read as a bootstrap too.
            let is_section = self.parts.add_section(field);
            if !is_section || has("bootstrap") {
                return field.pairs().filter(|(_, inner)| self.add(*inner)).count() > 0 || is_section;
            }
        }
        true
    }

    /// Each Envoy. A bootstrap gets the parts that xDS would deliver to it.
    pub fn into_envoys(self) -> Vec<Resources<'a>> {
        let Self { mut dumps, mut bootstraps, mut parts } = self;
        for bootstrap in &mut bootstraps {
            bootstrap.missing_listeners.take_if(|_| !parts.listeners.is_empty());
            bootstrap.routes.clone_from(&parts.routes);
            if !bootstrap.has_all_clusters {
                bootstrap.clusters.extend(&parts.clusters);
            }
        }
        let fixed = bootstraps.iter().flat_map(|bootstrap| bootstrap.clusters.clone());
        parts.clusters = fixed.chain(parts.clusters).collect();
        dumps.extend(bootstraps.into_iter().chain([parts]));
        dumps
    }
}

impl<'a> Resources<'a> {
    fn of_bootstrap(bootstrap: Field<'a>) -> Self {
        let (fixed, delivered) = (bootstrap.get("static_resources"), bootstrap.get("dynamic_resources"));
        Self {
            listeners: fixed.get("listeners").items().collect(),
            clusters: fixed.get("clusters").items().filter_map(named).collect(),
            missing_listeners: Some(delivered.get("lds_config")).filter(|config| config.is_set()),
            has_all_clusters: !delivered.get("cds_config").is_set(),
            ..Self::default()
        }
    }

    /// Returns whether this is a section of a dump. A dump repeats the bootstrap's resources beside the delivered ones,
    /// so those are not read twice. Nor are the listeners that are warming or draining, since they take no new
    /// requests.
    fn add_section(&mut self, section: Field<'a>) -> bool {
        let all = |list| section.get(list).items();
        let count = |it: &Self| it.listeners.len() + it.routes.len() + it.filters.len() + it.clusters.len();
        let before = count(self);
        self.listeners.extend(all("static_listeners").map(|item| item.get("listener")));
        self.listeners.extend(all("dynamic_listeners").map(|item| item.get("active_state").get("listener")));
        self.routes.extend(all("dynamic_route_configs").filter_map(|item| named(item.get("route_config"))));
        self.filters.extend(all("ecds_filters").filter_map(|item| named(item.get("ecds_filter"))));
        let clusters = all("static_clusters").chain(all("dynamic_active_clusters"));
        self.clusters.extend(clusters.filter_map(|item| named(item.get("cluster"))));

        let bootstrap = section.get("bootstrap");
        // `egctl x translate` has the bootstrap's clusters nowhere else.
        for (name, cluster) in bootstrap.get("static_resources").get("clusters").items().filter_map(named) {
            self.clusters.entry(name).or_insert(cluster);
        }
        let version = bootstrap.get("node").get("user_agent_build_version").get("version");
        if version.is_set() {
            self.version = Some((version.get("major_number").number(), version.get("minor_number").number()));
        }
        section.unpack().0.ends_with("ConfigDump") || count(self) > before
    }

    fn add_patches(&mut self, object: Field<'a>) {
        for patch in Patch::all_of(object) {
            match patch.target {
                "CLUSTER" => self.clusters.extend(named(patch.value)),
                "EXTENSION_CONFIG" => self.filters.extend(named(patch.value)),
                "LISTENER" => self.listeners.push(patch.value),
                _ => self.patches.push(patch),
            }
        }
    }

    /// Warns if calls to a filter's `rate_limit_service` cannot arrive.
    pub fn check_service(&self, service: Field<'a>, findings: &mut Findings) {
        // `google_grpc` needs no cluster, and always speaks HTTP/2.
        let reference = service.get("grpc_service").get("envoy_grpc").get("cluster_name");
        let Some(name) = reference.text() else { return };
        match self.clusters.get(name) {
            Some(cluster) if follows_downstream(*cluster) => findings.warn(
                *cluster,
                format!(
                    "the cluster {name:?} follows the downstream protocol, which for a call to Weir is HTTP/1, so every call \
                     fails; use {EXPLICIT_HTTP2} or, under Istio, name the Service's port `grpc`"
                ),
            ),
            Some(cluster) if speaks_http2(*cluster) => {}
            Some(cluster) => findings.warn(
                *cluster,
                format!(
                    "the cluster {name:?} lacks HTTP/2, so every call to Weir fails; give it `HttpProtocolOptions` with \
                     {EXPLICIT_HTTP2}"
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

fn protocol_options(cluster: Field<'_>) -> Field<'_> {
    let options = cluster.get("typed_extension_protocol_options");
    options.entry("envoy.extensions.upstreams.http.v3.HttpProtocolOptions").unpack().1
}

// In both of these, the cluster's own field is deprecated and still works.
fn follows_downstream(cluster: Field<'_>) -> bool {
    protocol_options(cluster).get("use_downstream_protocol_config").is_set()
        || cluster.get("protocol_selection").is_choice("USE_DOWNSTREAM_PROTOCOL", 1)
}

fn speaks_http2(cluster: Field<'_>) -> bool {
    let options = protocol_options(cluster);
    [cluster, options.get("explicit_http_config")]
        .iter()
        .any(|holder| holder.get("http2_protocol_options").is_set())
        || options.get("auto_config").is_set()
}
