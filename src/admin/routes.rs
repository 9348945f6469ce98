//! The routes of the admin API. This list is what is served and what `/openapi.json` describes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use axum::{Json, Router, middleware};
use http::{Method, StatusCode};
use utoipa::openapi::HttpMethod::{Delete, Get, Patch, Post, Put};

use super::access::Access;
use super::description::{self, Route, route};
use super::guard::{self, Guard};
use super::kinds::Resource;
use super::kinds::lists::ByList;
use super::kinds::pins::PinFields;
use super::problem::Problem;
use super::reports::{activity, audit, clients, history, nodes, rules, search, tail, unmatched, xds_rules};
use super::state::Admin;
use super::subject::{ByClient, ByDescriptor, ForPlan, Naming};
use super::tokens::Tokens;
use super::{
    backup, buckets, client_import, console, credit_moves, credits, penalties, pools, shadows, usage, values,
};
use crate::overrides::{Assignment, Block, Boost, Exemption, Grant, Override, Pin, RangeList, Shadow};

impl Admin {
    /// The routes read a request's body only after the access check, and wait `body_timeout` for it.
    pub fn routes(self, tokens: Option<Arc<Tokens>>, body_timeout: Duration) -> Router {
        let guard = Guard::new(Access::new(tokens, Arc::clone(&self.metrics)), body_timeout);
        let api = all().into_iter().fold(Router::new(), |router, it| it.add_to(router));
        api.route(description::PATH, get(async || Json(description::of(all()))))
            .merge(console::routes())
            .fallback(async || Problem::not_found("there is no such route; see /openapi.json"))
            .method_not_allowed_fallback(async |method: Method| {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
            })
            .layer(DefaultBodyLimit::disable())
            .layer(middleware::from_fn_with_state(Arc::new(guard), guard::run))
            .with_state(Arc::new(self))
    }
}

fn all() -> Vec<Route> {
    let groups = [
        of_kind::<Override>("Override", "listOverrides"),
        of_kind::<Assignment>("Assignment", "listClients"),
        of_kind::<Boost>("Boost", "listBoosts"),
        of_kind::<Block>("Block", "listBlocks"),
        of_kind::<Exemption>("Exemption", "listExemptions"),
        of_kind::<RangeList>("List", "listLists"),
        of_buckets::<ByClient>("/v1/buckets/{client}", "ClientBuckets"),
        of_buckets::<ByDescriptor>("/v1/domains/{domain}/buckets/{*descriptor}", "Buckets"),
        of_credits(),
        imports(),
        pools_and_penalties(),
        of_shadows(),
        reports(),
    ];
    groups.into_iter().flatten().collect()
}

/// The list of a kind, and its values by client and, if they are for descriptors, by descriptor.
fn of_kind<K: Resource>(id: &str, list_id: &str) -> Vec<Route> {
    let list = route(Get, &format!("/v1/{}", K::PATH), list_id, values::list::<K>).about(format!(
        "List the {}s, by domain and {}",
        K::NAME,
        K::NAMED_BY
    ));
    let mut routes = vec![if K::HAS_PLAN { list } else { list.without("plan") }];
    let by_client = format!("/v1/{}/{{client}}", K::PATH);
    if K::HAS_PLAN {
        routes.extend(of_value::<K, ByClient, ForPlan>(&by_client, id));
        routes.push(route(Patch, &by_client, "patchAssignment", values::patch).takes::<K::Fields>(K::EXAMPLE).about(
            "Change a plan or a billing day. A field that is absent stays as it is in the store, and null unsets one.",
        ));
    } else if K::NAMED_BY == "list" {
        routes.extend(of_value::<K, ByList, ByList>("/v1/lists/{list}", id));
    } else if K::NAMED_BY == "client" {
        routes.extend(of_value::<K, ByClient, ByClient>(&by_client, id));
    } else {
        let by_descriptor = format!("/v1/domains/{{domain}}/{}/{{*descriptor}}", K::PATH);
        routes.extend(of_value::<K, ByClient, ByClient>(&by_client, &format!("Client{id}")));
        routes.extend(of_value::<K, ByDescriptor, ByDescriptor>(&by_descriptor, id));
    }
    routes
}

fn of_value<K: Resource, N: Naming, ForPut: Naming>(path: &str, id: &str) -> [Route; 3] {
    [
        route(Get, path, &format!("get{id}"), values::get::<K, N>).about(format!("Show the {}", K::NAME)),
        route(Put, path, &format!("put{id}"), values::put::<K, ForPut>)
            .takes::<K::Fields>(K::EXAMPLE)
            .about(format!("Set the {}. It is stored before the answer.", K::NAME)),
        route(Delete, path, &format!("delete{id}"), values::delete::<K, N>)
            .about(format!("Delete the {}", K::NAME)),
    ]
}

fn of_buckets<N: Naming>(path: &str, id: &str) -> Vec<Route> {
    vec![
        route(Get, path, &format!("inspect{id}"), buckets::inspect::<N>)
            .about("Show which limits apply and what is left, without charging"),
        route(Delete, path, &format!("reset{id}"), buckets::reset::<N>).about("Make the buckets fresh"),
    ]
}

fn of_credits() -> Vec<Route> {
    vec![
        route(Get, credits::PATH, "getCredits", credits::get).about("Show a client's balance and its grants"),
        route(Post, credits::PATH, "addCredits", credits::add)
            .takes::<credits::TopUp>(Grant::EXAMPLE)
            .about("Add credits, once for each `id`. An `id` that has granted another amount gets a 409."),
        route(Post, credit_moves::PATH, "moveCredits", credit_moves::run)
            .takes::<credit_moves::CreditMove>(credit_moves::EXAMPLE)
            .about(
                "Move every client's balance from a limit that no longer has credits. It is safe to repeat.",
            ),
    ]
}

fn imports() -> Vec<Route> {
    let whole = "Nothing is written unless all of the body is valid. After a 503 part of it may be, so send it again.";
    let clients = "The body is CSV or JSON, whatever its content type. JSON can also be a bare list, or one object a \
        line. Other columns are ignored, and without `billing_day` a client keeps the one that it has.";
    vec![
        route(Get, "/v1/export", "exportOverrides", backup::export)
            .about("All that operators have set, as a backup"),
        route(Post, backup::IMPORT_PATH, "importOverrides", backup::import)
            .takes::<backup::Backup>(
                r#"{"format":1,"overrides":[{"domain":"shop","descriptor":"client=c7","rate":5}]}"#,
            )
            .about(format!("Restore a backup. {whole}")),
        route(Post, client_import::PATH, "importClients", client_import::import)
            .takes::<values::Page<Assignment>>(r#"{"clients":[{"client":"acme","plan":"pro"}]}"#)
            .or_csv()
            .about(format!("Assign plans in bulk. {clients} {whole}")),
    ]
}

fn pools_and_penalties() -> Vec<Route> {
    let pool = "/v1/pools/{domain}/{*descriptor}";
    vec![
        route(Get, "/v1/pools", "listPools", pools::list).about(
            "List the shared pools. Up to 256 whose descriptor a rule spells out, and the adaptive ones that have had \
             requests.",
        ),
        route(Get, pool, "getPools", pools::get).about("Show a descriptor's pools, and why their amounts moved"),
        route(Put, pool, "pinPool", pools::pin)
            .takes::<PinFields>(Pin::EXAMPLE)
            .about("Pin the amount of the descriptor's limit with `adapt`"),
        route(Delete, pool, "unpinPool", pools::unpin).about("Let the amount adapt again"),
        route(Get, "/v1/penalties", "listPenalties", penalties::list)
            .about("Who is locked out across the fleet, those whose penalty ends last first"),
        route(Delete, "/v1/penalties/{id}", "liftPenalty", penalties::lift)
            .about("Lift a penalty, and make its bucket fresh"),
    ]
}

fn of_shadows() -> Vec<Route> {
    let path = "/v1/domains/{domain}/shadows/{*limit}";
    vec![
        route(Get, "/v1/shadows", "listShadows", values::list::<Shadow>)
            .without("plan")
            .about("List the shadows, by domain and limit"),
        route(Put, path, "putShadow", shadows::put)
            .takes::<<Shadow as Resource>::Fields>(Shadow::EXAMPLE)
            .about("Stop a limit from refusing, for everyone and for a time. It still counts."),
        route(Delete, path, "deleteShadow", shadows::delete).about("Enforce the limit again"),
    ]
}

fn reports() -> Vec<Route> {
    vec![
        route(Get, "/v1/usage", "listUsage", usage::report)
            .or_csv()
            .about("What each descriptor has used of a metered limit, in pages of about 1,000 or as one CSV file"),
        route(Get, "/v1/refused", "topRefused", clients::refused).about("The ten most refused descriptors of each rule"),
        route(Get, "/v1/busiest", "topAdmitted", clients::busiest).about(
            "The ten descriptors of each rule with the most admitted calls. Past about a hundred calls a second on a \
             node, the figures are estimates from a sample. `limit` is null and `shadow` false.",
        ),
        route(Get, "/v1/unmatched", "listUnmatched", unmatched::list)
            .about("The domains and lists of keys that met no rule in the last hour"),
        route(Get, "/v1/rules", "listRules", rules::list).about("The busiest rules, with their hits since the start"),
        route(Get, "/v1/xds-rules", "listXdsRules", xds_rules::list).about("The rules that came by xDS, without amendments"),
route(Get, "/v1/domains", "listDomains", rules::domains).about("Each domain's named limits"),
        route(Get, "/v1/history", "history", history::traffic)
            .without("limit")
            .about("Calls by verdict over time, or one rule's hits"),
        route(Get, "/v1/history/refused", "historyOfRefused", history::refused)
            .about("The descriptors that were refused most over a time"),
        route(Get, "/v1/domains/{domain}/activity/{*descriptor}", "activity", activity::show)
            .about("A client's or a descriptor's recent refusals with their causes, and its traffic"),
        route(Get, "/v1/search", "search", search::list).about("Find clients and descriptors by a part of their name"),
        route(Get, "/v1/tail", "tail", tail::page).about(
            "A sample of live calls. The first request starts the sampling and has no calls. Ask again about once a \
             second, with `after`. Sampling stops 5 seconds after the last request.",
        ),
        route(Get, "/v1/nodes", "listNodes", nodes::list).about("The live nodes"),
        route(Get, "/v1/status", "status", nodes::status).about("The health of the store, the rules and the values"),
        route(Get, "/v1/audit", "listChanges", audit::list).about("Who changed what, when and why, the newest first"),
        route(Get, "/v1/whoami", "whoami", audit::whoami).about("The name, the role and the domains of the caller's token"),
    ]
}
