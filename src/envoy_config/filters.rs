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
use super::documents;
use super::field::{Field, Findings};
use super::hazards::{self, Route};
use super::patches::Patch;
use super::resources::{Inventory, Resources};
use crate::rules::yaml;
use crate::rules::{LoadError, Location};

const CONNECTION_MANAGER: &str =
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const HTTP_FILTER: &str = "envoy.extensions.filters.http.ratelimit.v3.RateLimit";
const NETWORK_FILTER: &str = "envoy.extensions.filters.network.ratelimit.v3.RateLimit";
const THRIFT_FILTER: &str = "envoy.extensions.filters.network.thrift_proxy.filters.ratelimit.v3.RateLimit";
const WITH_MATCHER: &str = "envoy.extensions.common.matching.v3.ExtensionWithMatcher";
const ROUTE_FILTER_CONFIG: &str = "envoy.config.route.v3.FilterConfig";

const NOT_ENVOY_S: &str = "this is neither an Envoy bootstrap or config dump, nor what `egctl config` or `istioctl proxy-config` \
                           prints with `-o json`, nor a ConfigMap that holds a bootstrap, nor an EnvoyFilter";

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
    /// How many rate limit filters were found.
    filters: usize,
}

impl Envoys {
    pub fn read(paths: &[PathBuf]) -> Result<Self, LoadError> {
        let files = paths.iter().map(|path| yaml::read_file(path, "Envoy's configuration"));
        Self::of_files(&files.collect::<Result<Vec<_>, _>>()?)
    }

    /// Takes each file's name and bytes.
    pub(super) fn of_files(files: &[(String, Vec<u8>)]) -> Result<Self, LoadError> {
        let documents =
            files.iter().map(|(name, bytes)| documents::read(name, bytes)).collect::<Result<Vec<_>, _>>()?;
        let mut inventory = Inventory::default();
        for ((name, _), documents) in files.iter().zip(&documents) {
            if documents.iter().filter(|document| inventory.add(document.root())).count() == 0 {
                return Err(LoadError::new(name, NOT_ENVOY_S));
            }
        }
        let mut envoys = Self::default();
        // For each Envoy, where it was found and whether it has a filter.
        let mut found = Vec::new();
        for resources in inventory.into_envoys() {
            let before = envoys.filters;
            follow(&resources, &mut envoys);
            let first =
                resources.listeners.first().copied().or(resources.patches.first().map(|patch| patch.value));
            found.extend(first.map(|first| (first.location().source, envoys.filters > before)));
        }
        for (name, _) in files {
            // A file may hold only routes or clusters, and a manifest also Envoys that are not meant to limit.
            let is_here = |source: &str| {
                source.strip_prefix(name).is_some_and(|key| key.is_empty() || key.starts_with('['))
            };
            let has_filter = found.iter().filter(|(source, _)| is_here(source)).map(|(_, has)| *has).max();
            if !has_filter.unwrap_or(envoys.filters > 0) {
                let message = "no rate limit filter was found here, so nothing was checked against the rules";
                envoys
                    .findings
                    .warnings
                    .push((Location { source: name.as_str().into(), line: None }, message.to_owned()));
            }
        }
        Ok(envoys)
    }

    fn add_unused(&mut self, domain: Field<'_>, item: Field<'_>, context: Context<'_>, reason: &'static str) {
        // What is wrong with actions that never run is of no interest.
        let descriptor = Prediction::of_actions(item, context, &mut Findings::default());
        self.unused.push(Unused { domain: domain.text().unwrap_or_default().to_owned(), descriptor, reason });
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
    pub normalises_paths: bool,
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
            follow_network_filter(filter, resources, envoys);
        }
    }
    for patch in &resources.patches {
        match patch.target {
            "NETWORK_FILTER" => follow_network_filter(patch.value, resources, envoys),
            "HTTP_FILTER" => {
                if let Some(filter) = HttpFilter::of(patch.value, resources, envoys) {
                    filter.follow_patches(patch, resources, envoys);
                }
            }
            _ => note_unfollowed_filter(patch.value, envoys),
        }
    }
}

fn follow_network_filter<'a>(filter: Field<'a>, resources: &Resources<'a>, envoys: &mut Envoys) {
    match configuration(filter, resources, envoys) {
        (CONNECTION_MANAGER, manager) => {
            let of_upgrades =
                manager.get("upgrade_configs").items().flat_map(|upgrade| upgrade.get("filters").items());
            for item in manager.get("http_filters").items().chain(of_upgrades) {
                if let Some(filter) = HttpFilter::of(item, resources, envoys) {
                    filter.follow_routes(manager, resources, envoys);
                }
            }
        }
        (NETWORK_FILTER, settings) => {
            found_filter(settings, resources, envoys);
            let descriptors = settings.get("descriptors").items().map(Prediction::of_entries).collect();
            envoys.add_call(Call::new(settings, settings.get("domain"), descriptors));
        }
        (_, other) => note_unfollowed_filter(other, envoys),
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
    let (type_name, _) = holder.get("typed_config").unpack();
    let is_of_v2 = type_name.starts_with("envoy.config.filter.")
        || (type_name.is_empty() && holder.get("config").is_set());
    if is_of_v2
        && ["http_connection_manager", "rate_limit", "ratelimit"].iter().any(|kind| name.ends_with(kind))
    {
        let message = format!(
            "the filter {name:?} is written for Envoy's API v2, and was not followed; give it a `typed_config` of v3"
        );
        envoys.findings.lose_track(filter, None, message);
    }
    match holder.get("typed_config").unpack() {
        (WITH_MATCHER, wrapper) if wrapper.get("extension_config").holds(HTTP_FILTER) => {
            wrapper.get("extension_config").get("typed_config").unpack()
        }
        unwrapped => unwrapped,
    }
}

fn found_filter<'a>(settings: Field<'a>, resources: &Resources<'a>, envoys: &mut Envoys) {
    envoys.filters += 1;
    hazards::review_filter(settings, &mut envoys.findings);
    resources.check_service(settings.get("rate_limit_service"), &mut envoys.findings);
}

fn note_unfollowed_filter(outer: Field<'_>, envoys: &mut Envoys) {
    if [HTTP_FILTER, NETWORK_FILTER, THRIFT_FILTER].iter().any(|filter| outer.holds(filter)) {
        envoys.findings.lose_track(outer, None, "a rate limit filter inside this filter was not followed");
    }
}

struct HttpFilter<'a> {
    name: &'a str,
    settings: Field<'a>,
    /// It runs only on the routes that configure it.
    is_disabled: bool,
}

impl<'a> HttpFilter<'a> {
    /// `None` if this item of `http_filters` is another filter.
    fn of(item: Field<'a>, resources: &Resources<'a>, envoys: &mut Envoys) -> Option<Self> {
        let (type_name, settings) = configuration(item, resources, envoys);
        if type_name != HTTP_FILTER {
            note_unfollowed_filter(settings, envoys);
            return None;
        }
        found_filter(settings, resources, envoys);
        let name = item.get("name").text().unwrap_or_default();
        Some(Self { name, settings, is_disabled: item.get("disabled").is_true() })
    }

    /// Follows a filter that the patch `own` inserts, through the routes and virtual hosts that other patches change.
    fn follow_patches(&self, own: &Patch<'a>, resources: &Resources<'a>, envoys: &mut Envoys) {
        let message = "EnvoyFilters were taken to apply wherever their `match` may; to see whether they do, check the output of \
                       `istioctl proxy-config all POD -o json`";
        envoys.findings.note(own.value, message);
        let start = Route::through(own.value.absent(), None);
        let values = |target: &'static str, can_meet: bool| {
            let patches = resources
                .patches
                .iter()
                .filter(move |it| it.target == target && it.can_meet(own) == can_meet);
            patches.map(|patch| patch.value)
        };
        let hosts = Vec::from_iter(values("VIRTUAL_HOST", true));
        // A patched route may belong to any patched host, which also has routes without a patch.
        for host in hosts.iter().copied().chain(hosts.is_empty().then_some(start.host)) {
            for route in values("HTTP_ROUTE", true).chain([start.route]) {
                self.follow_route(Route { host, route, ..start }, envoys);
            }
        }
        for table in values("ROUTE_CONFIGURATION", true) {
            self.follow_route(Route { table, ..start }, envoys);
        }
        let elsewhere =
            values("VIRTUAL_HOST", false).chain(values("HTTP_ROUTE", false).map(|route| route.get("route")));
        for item in elsewhere.flat_map(|holder| holder.get("rate_limits").items()) {
            let reason = "their `context` or `workloadSelector` is not that of the filter's patch";
            envoys.add_unused(
                self.settings.get("domain"),
                item,
                Context { destination: None, reads_cost: false },
                reason,
            );
        }
    }

    fn follow_routes(&self, manager: Field<'a>, resources: &Resources<'a>, envoys: &mut Envoys) {
        let lose_track = |envoys: &mut Envoys, at: Field<'_>, message: &str| {
            envoys.findings.lose_track(at, self.settings.get("domain").text(), message);
        };
        let start = Route::through(manager, resources.version);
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
            return self.follow_route(start, envoys);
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
                let unweighted = weighted.clone().next().is_none().then_some(start.weighted);
                for weighted in weighted.chain(unweighted) {
                    self.follow_route(Route { table, host, route, weighted, ..start }, envoys);
                }
            }
        }
    }

    fn follow_route(&self, route: Route<'a>, envoys: &mut Envoys) {
        let action = route.route.get("route");
        let (per_route, is_disabled) = self.settings_on(route);
        let domain = Some(per_route.get("domain")).filter(|domain| domain.text().is_some());
        let domain = domain.unwrap_or(self.settings.get("domain"));
        let destination = route.weighted.get("name").text().or(action.get("cluster").text());

        let has_items = |holder: Field<'_>| holder.get("rate_limits").items().next().is_some();
        let skipped = first_reason([
            (
                ["direct_response", "redirect"].iter().any(|key| route.route.get(key).is_set()),
                "the filter skips routes with `direct_response` or `redirect`",
            ),
            (is_disabled, "the filter is disabled on the route"),
        ]);
        let replaced = first_reason([
            (has_items(per_route), "the `rate_limits` of a `RateLimitPerRoute` replace them"),
            (has_items(self.settings), "the filter's own `rate_limits` replace them"),
        ]);
        let host_ignored = match per_route.get("vh_rate_limits") {
            _ if action.get("include_vh_rate_limits").is_true() => None,
            choice if choice.is_choice("INCLUDE", 1) => None,
            choice if choice.is_choice("IGNORE", 2) => Some("`vh_rate_limits` is IGNORE"),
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
                    Some(reason) => envoys.add_unused(domain, item, context, reason),
                    None => {
                        descriptors.push(Prediction::of_actions(item, context, &mut envoys.findings));
                        hazards::review_actions(item, route, &mut envoys.findings);
                        if is_filter_config {
                            hazards::review_cost(item, route, &mut envoys.findings);
                        }
                    }
                }
            }
        }
        envoys.add_call(Call {
            normalises_paths: route.normalises_paths(),
            ..Call::new(self.settings, domain, descriptors)
        });
    }

    /// The most specific `RateLimitPerRoute` for this filter, and whether the filter is disabled on the route.
    fn settings_on(&self, route: Route<'a>) -> (Field<'a>, bool) {
        let written =
            route.levels().into_iter().map(|level| level.get("typed_per_filter_config").entry(self.name));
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
            normalises_paths: true,
        }
    }
}
