//! Who is locked out, and lifting a penalty.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::call::{Answer, Call, no_content};
use super::input::{NoQuery, PageSize};
use super::problem::Problem;
use super::reports::{Report, report, spellings};
use crate::clock::timestamp;
use crate::fleet::{Change, RunningPenalty};
use crate::limiter::PenaltyNote;
use crate::rules::{Entry, descriptor};

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct PenaltyQuery {
    /// Only those of this domain
    #[arg(long, short)]
    pub domain: Option<String>,
    /// Only those whose descriptor has this value, such as an account's name
    #[arg(long, value_name = "VALUE")]
    pub client: Option<String>,
    #[arg(skip)]
    pub limit: PageSize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Penalties {
    pub penalties: Vec<Penalty>,
    /// Of those past this page, some may have been lifted.
    pub total: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Penalty {
    pub id: String,
    pub domain: String,
    pub descriptor: String,
    /// The descriptor has masks or digests in place of its values.
    pub is_hidden: bool,
    #[serde(flatten)]
    pub lockout: Lockout,
    /// The penalty is only reported.
    pub shadow: bool,
}

/// The part of a penalty that the audit log keeps.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Lockout {
    /// How many penalties in a row there have been.
    pub breach: u64,
    pub limit: Option<String>,
    pub until: Timestamp,
}

pub async fn list(Call { admin, query, .. }: Call<PenaltyQuery>) -> Answer<Report<Penalties>> {
    let domains = admin.domains();
    let is_wanted = |note: &PenaltyNote| {
        domains.has(&note.domain)
            && query.domain.as_ref().is_none_or(|domain| *domain == note.domain)
            && query.client.as_ref().is_none_or(|client| has_value(note, client))
    };
    let (coverage, running) = admin.fleet.penalties(is_wanted, query.limit.get()?).await;
    let penalties = running.first.into_iter().map(show).collect();
    Ok(report(coverage, Penalties { penalties, total: running.total }))
}

pub async fn lift(call: Call<NoQuery>) -> Answer<()> {
    let domains = call.admin.domains();
    let is_named = |note: &PenaltyNote| Some(&note.id) == call.path.get("id") && domains.has(&note.domain);
    let (_, mut running) = call.admin.fleet.penalties(is_named, 1).await;
    let missing =
        || Problem::not_found("no running penalty has this id; it may have ended, so list them again");
    let penalty = running.first.pop().ok_or_else(missing)?;
    let lifted = call.admin.limiter.lift(penalty.id).await;
    let action = if lifted.is_ok() { "lifted" } else { "perhaps lifted" };
    let change = Change::new("penalty", action).of(&penalty.note.domain, &entries_of(&penalty.note));
    call.audit(change.old(&show(penalty).lockout)).await;
    Ok(lifted.map(|()| no_content())?)
}

fn entries_of(note: &PenaltyNote) -> Vec<Entry> {
    descriptor::parse(&note.descriptor).unwrap_or_default()
}

/// Whether one of the descriptor's entries has this value, its mask or its digest.
fn has_value(note: &PenaltyNote, value: &str) -> bool {
    let spellings = spellings(value);
    entries_of(note).iter().any(|entry| spellings.iter().any(|it| entry.value == *it))
}

fn show(RunningPenalty { id, note, breach }: RunningPenalty) -> Penalty {
    let lockout = Lockout { breach, limit: note.limit, until: timestamp(note.until) };
    let PenaltyNote { domain, descriptor, is_hidden, .. } = note;
    Penalty { id: note.id, domain, descriptor, is_hidden, lockout, shadow: id.is_shadow }
}
