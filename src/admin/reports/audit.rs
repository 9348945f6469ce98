//! The audit log, and the caller's own name in it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{Report, report, spellings, truncated};
use crate::admin::call::{Answer, Call, reply};
use crate::admin::input::{self, NoQuery, PageSize, end_page, invalid};
use crate::admin::tokens::Role;
use crate::fleet::{AuditEntry, AuditFilter, LimitChange};
use crate::rules::descriptor;

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Only changes to this value of a domain's client_key
    #[arg(long, short)]
    client: Option<String>,
    /// Only changes in this domain
    #[arg(long, short)]
    domain: Option<String>,
    /// Only changes to exactly this descriptor
    #[arg(skip)]
    descriptor: Option<String>,
    /// Only changes to this rule and to descriptors that match it, such as shop.client
    #[arg(long, short)]
    rule: Option<String>,
    /// Only changes made with the token of this name
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Only changes of this `kind`
    #[arg(skip)]
    kind: Option<String>,
    /// Only changes since then: a duration such as 30m, or an RFC 3339 time
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only changes before then
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The most changes to show, up to 1000
    #[arg(long, short = 'n', default_value = "50", value_name = "COUNT")]
    #[arg(value_parser = |text: &str| text.parse().map(PageSize))]
    limit: PageSize,
    /// Go on from where an earlier listing ended
    #[arg(long, value_name = "ID")]
    after: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Audit {
    pub entries: Vec<Recorded>,
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Recorded {
    pub id: String,
    pub at: Timestamp,
    /// The token's name. Null for a change of the rules, and where there are no tokens.
    pub by: Option<String>,
    pub reason: Option<String>,
    pub node: String,
    /// What was changed, such as `override`, `boost`, `block`, `buckets` or `rules`.
    pub kind: String,
    /// Such as `changed`, `reset` or `imported`.
    pub action: String,
    pub domain: Option<String>,
    pub descriptor: Option<String>,
    /// The descriptor has masks or digests in place of values.
    pub is_hidden: bool,
    pub client: Option<String>,
    /// The rule that the descriptor matched.
    pub rule: Option<String>,
    /// The value before, whose form depends on `kind`. Null if there was none.
    pub old: Value,
    /// The value after. Null for a deletion.
    pub new: Value,
    /// For `rules`: the first 20 rules whose limits changed, in words.
    pub limits: Vec<LimitChange>,
}

pub async fn list(Call { admin, caller, query, .. }: Call<AuditQuery>) -> Answer<Report<Audit>> {
    let AuditQuery { client, domain, descriptor, rule, by, kind, since, until, limit, after } = query;
    if after.as_ref().is_some_and(|id| !id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        return Err(invalid("after").into());
    }
    let client = client.as_deref().map(spellings);
    let descriptor = descriptor.as_deref().map(input::entries).transpose()?.map(|entries| {
        let hidden = admin.limiter.with_digests(domain.as_deref().unwrap_or_default(), &entries);
        [descriptor::masked(&entries), entries, hidden].map(|it| descriptor::write(&it)).to_vec()
    });
    let (now, size) = (admin.fleet.now(), limit.get()?);
    let filter = AuditFilter {
        domain,
        client: client.unwrap_or_default(),
        descriptor: descriptor.unwrap_or_default(),
        rule,
        by,
        kind,
        since: input::time("since", since.as_deref(), now)?,
        until: input::time("until", until.as_deref(), now)?,
        older_than: after,
    };
    let domains = admin.domains();
    let is_own = |entry: &AuditEntry| {
        // A backup's import has no domain, and may be anyone's.
        let is_for_caller =
            || admin.scope.is_whole() || !entry.limits.is_empty() || entry.by == caller.author.name;
        entry.domain.as_deref().map_or_else(is_for_caller, |domain| domains.has(domain))
            && (entry.limits.is_empty() || entry.limits.iter().any(|limit| domains.has_rule(&limit.rule)))
    };
    let (coverage, mut entries) =
        admin.fleet.changes(|entry| filter.passes(entry) && is_own(entry), size + 1).await;
    entries.iter_mut().for_each(|entry| entry.limits.retain(|limit| domains.has_rule(&limit.rule)));
    let next = end_page(&mut entries, size, |last| last.id.clone());
    Ok(report(coverage, Audit { entries: entries.into_iter().map(show).collect(), next }))
}

fn show(entry: AuditEntry) -> Recorded {
    let AuditEntry {
        id,
        at,
        by,
        reason,
        node,
        kind,
        action,
        domain,
        descriptor,
        client,
        rule,
        old,
        new,
        limits,
    } = entry;
    // An entry can be from before credentials were masked.
    let (recorded, descriptor) = (descriptor.clone(), descriptor.as_deref().map(descriptor::masked_text));
    let client = client.filter(|_| descriptor == recorded);
    let (at, is_hidden) = (truncated(at, 1000), descriptor.as_deref().is_some_and(descriptor::hides_values));
    Recorded {
        id,
        at,
        by,
        reason,
        node,
        kind,
        action,
        domain,
        descriptor,
        is_hidden,
        client,
        rule,
        old,
        new,
        limits,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Identity {
    /// Null where there are no tokens.
    name: Option<String>,
    role: Role,
    /// The domains to which the token is confined, where `*` is any text. Absent if it has all.
    #[serde(skip_serializing_if = "Option::is_none")]
    domains: Option<Vec<String>>,
}

pub async fn whoami(Call { caller, .. }: Call<NoQuery>) -> Answer<Identity> {
    Ok(reply(Identity {
        name: caller.author.name,
        role: caller.role,
        domains: caller.scope.patterns().map(Vec::from),
    }))
}
