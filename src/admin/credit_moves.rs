//! Moves every client's balance from a limit that no longer has credits to one that has, as after a rename.
//!
//! Grants are never changed, so a move is two more: the balance for the new limit, and its opposite for the old.

use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::call::{Answer, Call, in_background, reply};
use super::credits::{limits_with_credits, not_one_of};
use super::input::{self, NoQuery};
use super::kinds::Resource;
use super::problem::Problem;
use super::state::Admin;
use super::subject::known_domain;
use crate::algorithm::MAX_AMOUNT;
use crate::fleet::Change;
use crate::overrides::{Grant, Mutation, Owner};
use crate::rules::quoted;
use crate::store::usage::WalletId;

pub const PATH: &str = "/v1/domains/{domain}/credits/move";
pub const EXAMPLE: &str = r#"{"from":"quota","to":"monthly"}"#;
const WALLETS_AT_ONCE: usize = 1000;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CreditMove {
    /// The name of a limit that had `credits`.
    #[schema(write_only)]
    pub from: String,
    /// The name of one that has.
    #[schema(write_only)]
    pub to: String,
    /// Why the change is made, for the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MovedCredits {
    pub from: String,
    pub to: String,
    /// How many had a balance.
    pub clients: usize,
    /// The sum of their balances.
    pub amount: i64,
}

pub async fn run(call: Call<NoQuery>) -> Answer<MovedCredits> {
    let (admin, domain) = (&call.admin, call.path.get("domain").map_or("", String::as_str));
    admin.domains().check(domain)?;
    let CreditMove { from, to, .. } = input::body(&call.body)?;
    check_names(admin, domain, &from, &to)?;
    admin.collections.spending.catch_up().await?;
    admin.collections.grants.catch_up().await?;
    let wallets = wallets_of(Arc::clone(admin), domain.to_owned(), from.clone()).await?;
    if wallets.is_empty() {
        return Err(Problem::not_found(format!("no client has ever had credits for {}", quoted(&from))));
    }

    let mut moved = MovedCredits { from, to, clients: 0, amount: 0 };
    let result = move_all(admin, &wallets, &mut moved).await;
    if moved.clients > 0 {
        let change = Change::new("credits", if result.is_ok() { "moved" } else { "perhaps moved" });
        call.audit(change.of(domain, &[]).new_value(&moved)).await;
    }
    result?;
    Ok(reply(moved).warn(admin.collections.grants.not_durable()))
}

fn check_names(admin: &Admin, domain: &str, from: &str, to: &str) -> Result<(), Problem> {
    let rules = admin.limiter.rules();
    known_domain(&rules, domain)?;
    let names = limits_with_credits(&rules, domain);
    if names.contains(from) {
        let detail = format!(
            "{} still has `credits`, which requests could spend meanwhile; change the rules first",
            quoted(from)
        );
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    if names.contains(to) { Ok(()) } else { Err(not_one_of("to", names).into()) }
}

async fn wallets_of(admin: Arc<Admin>, domain: String, limit: String) -> Result<Vec<WalletId>, Problem> {
    in_background(move || {
        let mut ids = Vec::new();
        let wallets = &admin.ledger.tables().wallets;
        wallets.for_each_in(&domain, |owner, purse| ids.extend((owner.limit == limit).then_some(purse.id)));
        ids
    })
    .await
}

async fn move_all(admin: &Admin, wallets: &[WalletId], moved: &mut MovedCredits) -> Result<(), Problem> {
    let grants = &admin.collections.grants;
    let most = MAX_AMOUNT.cast_signed();
    for some in wallets.chunks(WALLETS_AT_ONCE) {
        let (at, mut mutations) = (grants.now().await?, Vec::new());
        for (id, spent) in admin.ledger.spent_of(some.iter().copied()).await? {
            let found = admin.ledger.tables().wallets.with(id, |purse| {
                Some((purse.owner()?, purse.balance(spent.into_iter()), purse.grants.count()))
            });
            let Some((old, balance, earlier_grants)) =
                found.flatten().filter(|(_, balance, _)| *balance != 0)
            else {
                continue;
            };
            // A repeat of a move that failed, or one through another node, comes to the same id and so counts once.
            let grant_id = format!("move-{:016x}-{earlier_grants}", id.0 as u64);
            let grant = |owner: &Owner, amount, reason: String| {
                let grant = Grant { amount, at, reason: Some(reason.into()) };
                owner
                    .grant(&grant_id)
                    .map(|target| Mutation { merge: Grant::MERGE, ..Mutation::set(target, grant) })
            };
            let (new, amount) =
                (Owner { limit: moved.to.clone(), ..old.clone() }, balance.clamp(-most, most));
            // The old wallet's grant changes the id, so it comes second.
            mutations.push(grant(&new, amount, format!("moved from {}", moved.from))?);
            mutations.push(grant(&old, -amount, format!("moved to {}", moved.to))?);
            moved.clients += 1;
            moved.amount = moved.amount.saturating_add(amount);
        }
        grants.apply(mutations, drop).await?;
    }
    Ok(())
}
