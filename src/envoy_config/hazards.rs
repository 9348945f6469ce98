//! Items of `rate_limits` that Envoy accepts, and that a client can get round or that never arrive, whatever the rules.
//! `tests/service/check_envoy/warnings.rs` shows a real Envoy doing what each warning says.

use super::field::{Field, Findings};
use super::resources::Version;

/// Before this version, a cost cannot read the response's headers.
const RESPONSE_HEADERS_SINCE: Version = (1, 40);
const PATH_REWRITES: [&str; 4] = ["prefix_rewrite", "regex_rewrite", "path_rewrite", "path_rewrite_policy"];
const HOST_REWRITES: [&str; 5] = [
    "host_rewrite_literal",
    "host_rewrite",
    "auto_host_rewrite",
    "host_rewrite_header",
    "host_rewrite_path_regex",
];

/// One way through an Envoy. A part that is not in the files is absent.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub version: Option<Version>,
    pub manager: Field<'a>,
    pub table: Field<'a>,
    pub host: Field<'a>,
    pub route: Field<'a>,
    /// One of the route's `weighted_clusters`.
    pub weighted: Field<'a>,
}

impl<'a> Route<'a> {
    /// The way through this connection manager, as far as it is known without its routes.
    pub fn through(manager: Field<'a>, version: Option<Version>) -> Self {
        let absent = manager.absent();
        Self { version, manager, table: absent, host: absent, route: absent, weighted: absent }
    }

    /// The most specific first.
    pub fn levels(self) -> [Field<'a>; 4] {
        [self.weighted, self.route, self.host, self.table]
    }

    /// Whether `/a` has no other spelling, such as `//a` or `/b/../a`, as far as is known.
    pub fn normalises_paths(self) -> bool {
        !self.manager.is_set()
            || ["normalize_path", "merge_slashes"].iter().all(|key| self.manager.get(key).is_true())
    }

    /// Whether the caller's address is the last in a header that the caller may have written.
    fn believes_forwarded_for(self) -> bool {
        self.manager.is_set()
            && !self.manager.get("use_remote_address").is_true()
            && self.manager.get("xff_num_trusted_hops").number() == 0
            && self.manager.get("original_ip_detection_extensions").items().next().is_none()
    }

    /// The setting by which the router changes or removes a header of the request.
    fn what_changes(self, header: &str) -> Option<&'static str> {
        let is_header = |name: Field<'_>| name.text().is_some_and(|name| name.eq_ignore_ascii_case(header));
        let any = |list: &'static str, test: &dyn Fn(Field<'a>) -> bool| {
            self.levels().into_iter().flat_map(|level| level.get(list).items()).any(test).then_some(list)
        };
        let rewrites: &[&str] = match &*header.to_ascii_lowercase() {
            ":path" => &PATH_REWRITES,
            ":authority" | "host" => &HOST_REWRITES,
            _ => &[],
        };
        let is_on = |key: &&str| {
            [self.route.get("route").get(key), self.weighted.get(key)]
                .iter()
                .any(|it| it.is_set() && it.text() != Some("false"))
        };
        (rewrites.iter().copied().find(is_on))
            .or_else(|| any("request_headers_to_remove", &is_header))
            .or_else(|| {
                any("request_headers_to_add", &|added| {
                    is_header(added.get("header").get("key")) && overwrites(added)
                })
            })
    }
}

fn overwrites(added: Field<'_>) -> bool {
    let action = added.get("append_action");
    action.is_choice("OVERWRITE_IF_EXISTS_OR_ADD", 2)
        || action.is_choice("OVERWRITE_IF_EXISTS", 3)
        || (added.get("append").is_set() && !added.get("append").is_true())
}

pub fn review_filter(settings: Field<'_>, findings: &mut Findings) {
    for key in ["filter_enabled", "filter_enforced"] {
        let share = settings.get(key);
        if share.is_set() && share.get("default_value").get("numerator").number() == 0 {
            findings.warn(
                share,
                format!("`{key}` is 0%, so this filter refuses nothing until a runtime key says otherwise"),
            );
        }
    }
}

pub fn review_actions(item: Field<'_>, route: Route<'_>, findings: &mut Findings) {
    let is_report = item.get("apply_on_stream_done").is_true();
    for action in item.get("actions").items() {
        let reads_address =
            ["remote_address", "masked_remote_address"].iter().any(|kind| action.get(kind).is_set());
        if reads_address && route.believes_forwarded_for() {
            let message = "without `use_remote_address: true`, Envoy takes the address from X-Forwarded-For, where a client \
                           can name a fresh one each time; set it, and behind a load balancer `xff_num_trusted_hops` too";
            findings.warn(action, message);
        }
        let matchers = action.get("header_value_match").get("headers").items();
        for matcher in matchers.clone().filter(|matcher| matcher.get("name").text() == Some(":path")) {
            let exact = matcher.get("exact_match").text().or(matcher.get("string_match").get("exact").text());
            if let Some(path) = exact.filter(|path| !path.contains('?') && is_wanted(action, matcher)) {
                let fix = "match its `prefix`, or put the actions on a route with this `path`";
                findings.warn(
                    matcher,
                    format!(
                        "`:path` has the query, so {:?} does not match and is not limited; {fix}",
                        format!("{path}?n=1")
                    ),
                );
            }
        }
        let headers = matchers
            .map(|matcher| matcher.get("name"))
            .chain([action.get("request_headers").get("header_name")]);
        for header in headers.filter_map(Field::text).filter(|_| is_report) {
            if let Some(setting) = route.what_changes(header) {
                let message = format!(
                    "this is sent after the route's `{setting}` has changed `{header}`, so it goes to another bucket or is \
                     dropped; keep the value in dynamic metadata and send that, or report with only the ticket"
                );
                findings.warn(action, message);
            }
        }
    }
}

/// Whether a request that fits the matcher gets the descriptor. Otherwise the matcher is an exception from a limit.
fn is_wanted(action: Field<'_>, matcher: Field<'_>) -> bool {
    let expected = action.get("header_value_match").get("expect_match");
    (!expected.is_set() || expected.is_true()) != matcher.get("invert_match").is_true()
}

/// Envoy drops a descriptor whose cost has no value.
pub fn review_cost(item: Field<'_>, route: Route<'_>, findings: &mut Findings) {
    let cost = item.get("hits_addend");
    let format = cost.get("format").text().unwrap_or_default();
    let has = |parts: &[&str]| parts.iter().any(|part| format.contains(part));
    let reads_response_header = has(&["%RESP(", "%RESPONSE_HEADER(", "response.headers"]);
    let is_report = item.get("apply_on_stream_done").is_true();
    let message = if has(&["%TRAILER(", "%RESPONSE_TRAILER(", "response.trailers"]) {
        "a cost cannot come from a trailer, so Envoy drops this descriptor; have the backend send a header"
            .to_owned()
    } else if reads_response_header && !is_report {
        "this cost reads the response before there is one, so Envoy drops the descriptor; add `apply_on_stream_done: true`".to_owned()
    } else if let Some((major, minor)) =
        route.version.filter(|it| reads_response_header && *it < RESPONSE_HEADERS_SINCE)
    {
        let (least_major, least_minor) = RESPONSE_HEADERS_SINCE;
        format!(
            "this is Envoy {major}.{minor}, where a cost sees none of the response's headers, so this report is dropped or \
             wrong; use Envoy {least_major}.{least_minor} or later"
        )
    } else if has(&["%REQ(", "%REQUEST_HEADER("]) || (has(&["request.headers["]) && !has(&[".matches("])) {
        "a client that leaves this cost's header out, or sends no number, makes Envoy drop the descriptor and is not limited; \
         use `%CEL('NAME' in request.headers && request.headers['NAME'].matches('^[1-9][0-9]{0,8}$') ? \
         int(request.headers['NAME']) : 1)%`"
            .to_owned()
    } else {
        return;
    };
    findings.warn(cost, message);
}
