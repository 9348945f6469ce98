//! The calls that Envoy's rate limit filters make, route by route.
//!
//! A filter takes a route's descriptors from the first of these places that has any:
//!
//! 1. `rate_limits` in the most specific `RateLimitPerRoute` under the filter's name.
//! 2. The filter's own `rate_limits`.
//! 3. The route's `rate_limits` of the filter's stage, and those of the virtual host as `vh_rate_limits` says.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::actions::{Context, Prediction};
use super::field::{Field, Findings};
use super::resources::Resources;
use crate::rules::yaml::{self, Node, Report};
use crate::rules::{LoadError, Location};

const CONNECTION_MANAGER: &str =
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const HTTP_FILTER: &str = "envoy.extensions.filters.http.ratelimit.v3.RateLimit";
const NETWORK_FILTER: &str = "envoy.extensions.filters.network.ratelimit.v3.RateLimit";
const THRIFT_FILTER: &str = "envoy.extensions.filters.network.thrift_proxy.filters.ratelimit.v3.RateLimit";
const WITH_MATCHER: &str = "envoy.extensions.common.matching.v3.ExtensionWithMatcher";
const ROUTE_FILTER_CONFIG: &str = "envoy.config.route.v3.FilterConfig";

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(20);
const DEFAULT_METADATA_NAMESPACE: &str = "envoy.filters.http.ratelimit";

/// What one or more Envoys can send.
#[derive(Default)]
pub struct Envoys {
    /// Each different call, in the order of the files.
    pub(super) calls: Vec<Call>,
    known_calls: HashSet<Call>,
    pub(super) unused: Vec<Unused>,
    pub(super) findings: Findings,
    has_filter: bool,
}

impl Envoys {
    pub fn read(paths: &[PathBuf]) -> Result<Self, LoadError> {
        let mut envoys = Self::default();
        for path in paths {
            let (name, bytes) = yaml::read_file(path, "Envoy's configuration")?;
            envoys.add_file(&name, &bytes)?;
        }
        Ok(envoys)
    }

    pub(super) fn add_file(&mut self, name: &str, bytes: &[u8]) -> Result<(), LoadError> {
        let mut report = Report::about(name);
        let text = yaml::decode(bytes, &mut report).unwrap_or_default();
        let mut documents = yaml::documents(&text, 0, &mut report);
        let source = report.source.clone();
        let json;
        if let Err(error) = report.finish() {
            // YAML lacks JSON's escapes of surrogate pairs. Such a file is read without its line numbers.
            json = serde_json::from_str(&text).map_err(|_| error)?;
            documents = vec![Node::from_json(&json)];
        }

        let roots = documents.iter().map(|document| Field::root(document, &source));
        let Some(resources) = Resources::find(roots) else {
            let message = "this is neither an Envoy bootstrap, which has `static_resources` or `dynamic_resources`, \
                           nor the page /config_dump of its admin port";
            return Err(LoadError::new(name, message));
        };
        self.has_filter = false;
        follow(&resources, self);
        if !self.has_filter {
            let message = "no rate limit filter was found here, so nothing was checked against the rules";
            self.findings.warnings.push((Location { source, line: None }, message.to_owned()));
        }
        Ok(())
    }

    fn add_call(&mut self, call: Call) {
        if !call.descriptors.is_empty() && self.known_calls.insert(call.clone()) {
            self.calls.push(call);
        }
    }
}

/// All that one filter can send for one request or connection, before the response and after it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub domain: String,
    pub domain_location: Location,
    pub descriptors: Vec<Prediction>,
    /// `None` if Envoy waits for as long as it takes.
    pub timeout: Option<Duration>,
    pub timeout_location: Location,
    /// Where Envoy keeps the answer's dynamic metadata.
    pub metadata_namespace: String,
}

/// A descriptor that is written down, and that some route does not send.
pub struct Unused {
    pub domain: String,
    pub descriptor: Prediction,
    pub reason: &'static str,
}

fn follow<'a>(resources: &Resources<'a>, envoys: &mut Envoys) {
    if let Some(source) = resources.missing_listeners {
        envoys.findings.lose_track(
            source,
            None,
            "the listeners that LDS delivers were not followed; check a config dump",
        );
    }
    for listener in &resources.listeners {
        let chains =
            listener.get("filter_chains").items().chain(listener.get("default_filter_chain").items());
        for filter in chains.flat_map(|chain| chain.get("filters").items()) {
            match configuration(filter, resources, envoys) {
                (CONNECTION_MANAGER, manager) => follow_connection_manager(manager, resources, envoys),
                (NETWORK_FILTER, settings) => {
                    found_filter(settings, resources, envoys);
                    let descriptors =
                        settings.get("descriptors").items().map(Prediction::of_entries).collect();
                    envoys.add_call(Call::new(settings, settings.get("domain"), descriptors));
                }
                (_, other) => note_nested_filter(other, envoys),
            }
        }
    }
}

/// The type and the settings of a network or HTTP filter.
fn configuration<'a>(
    filter: Field<'a>,
    resources: &Resources<'a>,
    envoys: &mut Envoys,
) -> (&'a str, Field<'a>) {
    let name = filter.get("name").text().unwrap_or_default();
    let discovery = filter.get("config_discovery");
    let holder = if discovery.is_set() { resources.filters.get(name).copied() } else { Some(filter) };
    let Some(holder) = holder else {
        let mut types = discovery.get("type_urls").items().filter_map(Field::text);
        if types.any(|url| url.ends_with(".RateLimit") || url.ends_with(WITH_MATCHER)) {
            let message =
                format!("the filter {name:?} comes by ECDS, and was not followed; check a config dump");
            envoys.findings.lose_track(discovery, None, message);
        }
        return ("", filter.get("typed_config"));
    };
    match holder.get("typed_config").unpack() {
        (WITH_MATCHER, wrapper) if wrapper.get("extension_config").holds(HTTP_FILTER) => {
            wrapper.get("extension_config").get("typed_config").unpack()
        }
        unwrapped => unwrapped,
    }
}

fn found_filter<'a>(settings: Field<'a>, resources: &Resources<'a>, envoys: &mut Envoys) {
    envoys.has_filter = true;
    resources.check_service(settings.get("rate_limit_service"), &mut envoys.findings);
}

fn note_nested_filter(outer: Field<'_>, envoys: &mut Envoys) {
    if [HTTP_FILTER, NETWORK_FILTER, THRIFT_FILTER].iter().any(|filter| outer.holds(filter)) {
        envoys.findings.lose_track(outer, None, "a rate limit filter inside this filter was not followed");
    }
}

fn follow_connection_manager<'a>(manager: Field<'a>, resources: &Resources<'a>, envoys: &mut Envoys) {
    let of_upgrades =
        manager.get("upgrade_configs").items().flat_map(|upgrade| upgrade.get("filters").items());
    for item in manager.get("http_filters").items().chain(of_upgrades) {
        match configuration(item, resources, envoys) {
            (HTTP_FILTER, settings) => {
                found_filter(settings, resources, envoys);
                let name = item.get("name").text().unwrap_or_default();
                let filter = HttpFilter { name, settings, is_disabled: item.get("disabled").is_true() };
                filter.follow_routes(manager, resources, envoys);
            }
            (_, other) => note_nested_filter(other, envoys),
        }
    }
}

struct HttpFilter<'a> {
    name: &'a str,
    settings: Field<'a>,
    /// It runs only on the routes that configure it.
    is_disabled: bool,
}

/// One way through a route configuration.
#[derive(Clone, Copy)]
struct Route<'a> {
    table: Field<'a>,
    host: Field<'a>,
    route: Field<'a>,
    /// One of the route's `weighted_clusters`.
    weighted: Option<Field<'a>>,
}

impl<'a> HttpFilter<'a> {
    fn follow_routes(&self, manager: Field<'a>, resources: &Resources<'a>, envoys: &mut Envoys) {
        let lose_track = |envoys: &mut Envoys, at: Field<'_>, message: &str| {
            envoys.findings.lose_track(at, self.settings.get("domain").text(), message);
        };
        let delivered = manager.get("rds").get("route_config_name");
        let table = match delivered.text() {
            Some(name) => resources.routes.get(name).copied(),
            None => Some(manager.get("route_config")).filter(|table| table.is_set()),
        };
        let Some(table) = table else {
            match delivered.is_set() {
                true => lose_track(
                    envoys,
                    delivered,
                    "these routes come by RDS, and were not followed; check a config dump",
                ),
                false => lose_track(envoys, manager.get("scoped_routes"), "scoped routes were not followed"),
            }
            let context = Context { destination: None, reads_cost: true };
            let predict = |item| Prediction::of_actions(item, context, &mut envoys.findings);
            let descriptors = self.settings.get("rate_limits").items().map(predict).collect();
            return envoys.add_call(Call::new(self.settings, self.settings.get("domain"), descriptors));
        };
        if table.get("vhds").is_set() {
            lose_track(
                envoys,
                table.get("vhds"),
                "the virtual hosts that VHDS has yet to deliver were not followed",
            );
        }
        for host in table.get("virtual_hosts").items() {
            if host.get("matcher").is_set() {
                lose_track(envoys, host.get("matcher"), "the routes in this `matcher` were not followed");
            }
            for route in host.get("routes").items() {
                let weighted = route.get("route").get("weighted_clusters").get("clusters").items();
                let unweighted = weighted.clone().next().is_none().then_some(None);
                for weighted in weighted.map(Some).chain(unweighted) {
                    self.follow_route(Route { table, host, route, weighted }, envoys);
                }
            }
        }
    }

    fn follow_route(&self, route: Route<'a>, envoys: &mut Envoys) {
        let action = route.route.get("route");
        let (per_route, is_disabled) = self.settings_on(route);
        let domain = Some(per_route.get("domain")).filter(|domain| domain.text().is_some());
        let domain = domain.unwrap_or(self.settings.get("domain"));
        let destination =
            route.weighted.map_or(action.get("cluster"), |weighted| weighted.get("name")).text();

        let has_items = |holder: Field<'_>| holder.get("rate_limits").items().next().is_some();
        let skipped = first_reason([
            (!action.is_set(), "the filter skips routes with `direct_response` or `redirect`"),
            (is_disabled, "the filter is disabled on the route"),
        ]);
        let replaced = first_reason([
            (has_items(per_route), "the `rate_limits` of a `RateLimitPerRoute` replace them"),
            (has_items(self.settings), "the filter's own `rate_limits` replace them"),
        ]);
        let host_ignored = match per_route.get("vh_rate_limits").text() {
            _ if action.get("include_vh_rate_limits").is_true() => None,
            Some("INCLUDE" | "1") => None,
            Some("IGNORE" | "2") => Some("`vh_rate_limits` is IGNORE"),
            _ => has_items(action)
                .then_some("a route's `rate_limits` replace them, unless `vh_rate_limits` is INCLUDE"),
        };

        let mut descriptors = Vec::new();
        for (holder, is_filter_config, reason) in [
            (per_route, true, None),
            (self.settings, true, replaced.filter(|_| has_items(per_route))),
            (action, false, replaced),
            (route.host, false, replaced.or(host_ignored)),
        ] {
            for item in holder.get("rate_limits").items() {
                let is_of_stage =
                    is_filter_config || item.get("stage").number() == self.settings.get("stage").number();
                let context = Context { destination, reads_cost: is_filter_config };
                match skipped.or(reason).or((!is_of_stage).then_some("their `stage` is not the filter's")) {
                    None => descriptors.push(Prediction::of_actions(item, context, &mut envoys.findings)),
                    Some(reason) => envoys.unused.push(Unused {
                        domain: domain.text().unwrap_or_default().to_owned(),
                        // What is wrong with actions that never run is of no interest.
                        descriptor: Prediction::of_actions(item, context, &mut Findings::default()),
                        reason,
                    }),
                }
            }
        }
        envoys.add_call(Call::new(self.settings, domain, descriptors));
    }

    /// The most specific `RateLimitPerRoute` for this filter, and whether the filter is disabled on the route.
    fn settings_on(&self, route: Route<'a>) -> (Field<'a>, bool) {
        let levels = route.weighted.into_iter().chain([route.route, route.host, route.table]);
        let written = levels.map(|level| level.get("typed_per_filter_config").entry(self.name));
        let mut is_disabled = None;
        for (type_name, settings) in written.filter(|field| field.is_set()).map(Field::unpack) {
            let is_wrapped = type_name == ROUTE_FILTER_CONFIG;
            let is_disabled = *is_disabled.get_or_insert(is_wrapped && settings.get("disabled").is_true());
            let (inner_type, inner) =
                if is_wrapped { settings.get("config").unpack() } else { (type_name, settings) };
            if !inner_type.is_empty() {
                return (inner, is_disabled);
            }
        }
        (route.route.absent(), is_disabled.unwrap_or(self.is_disabled))
    }
}

fn first_reason<const N: usize>(reasons: [(bool, &'static str); N]) -> Option<&'static str> {
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

impl Call {
    fn new(filter: Field<'_>, domain: Field<'_>, descriptors: Vec<Prediction>) -> Self {
        let timeout = filter.get("timeout");
        let in_parts = Duration::from_secs(timeout.get("seconds").number())
            .saturating_add(Duration::from_nanos(timeout.get("nanos").number()));
        let length = match timeout.text() {
            Some(text) => crate::duration::parse(text).unwrap_or(DEFAULT_TIMEOUT),
            None if timeout.is_set() => in_parts,
            None => DEFAULT_TIMEOUT,
        };
        let namespace = filter.get("metadata_namespace").text().unwrap_or(DEFAULT_METADATA_NAMESPACE);
        Self {
            domain: domain.text().unwrap_or_default().to_owned(),
            domain_location: domain.location(),
            descriptors,
            timeout: Some(length).filter(|length| !length.is_zero()),
            timeout_location: timeout.location(),
            metadata_namespace: namespace.to_owned(),
        }
    }
}
