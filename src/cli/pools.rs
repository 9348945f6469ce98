//! `weir pools`: the shared pools of a running service.

use std::process::ExitCode;

use clap::Subcommand;
use http::Method;

use super::admin::client::encode;
use super::admin::text::{Cell, joined, labelled, row, table, word};
use super::admin::{self, CommonArgs};
use crate::admin::input::Lifetime;
use crate::admin::kinds::pins::PinFields;
use crate::admin::pools::{Adaptation, Pool, Pools};
use crate::overrides::json_text;

/// See the shared pools of a running service and why their amounts moved, or pin an amount
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir pools
  weir pools show --domain api backend=search
  weir pools pin --domain api backend=search 500 --expires-in 30m --reason 'database failover'")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the pools (also what a bare `weir pools` does)
    List,
    /// Show a pool, with the latest moves of its amount
    Show(PoolName),
    /// Hold the amount of a pool with `adapt`, on every node
    Pin {
        #[command(flatten)]
        pool: PoolName,
        /// From 0, which refuses everything, to the rule's amount
        amount: u64,
        /// End the pin after this long, such as 30m
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Let the amount adapt again, from where it was pinned
    Unpin(PoolName),
}

#[derive(clap::Args)]
struct PoolName {
    /// The pool's descriptor: key=value,key=value
    descriptor: String,
    /// The pool's domain
    #[arg(long, short)]
    domain: String,
}

impl PoolName {
    fn path(&self) -> String {
        format!("/v1/pools/{}/{}", encode(&self.domain), encode(&self.descriptor))
    }
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.common, |session| match args.action.unwrap_or(Action::List) {
        Action::List => session.get("/v1/pools", overview),
        Action::Show(pool) => session.get(&pool.path(), details),
        Action::Pin { pool, amount, expires_in } => {
            let pin =
                PinFields { amount, expires_in: expires_in.map(Lifetime::Duration), ..PinFields::default() };
            session.change(Method::PUT, &pool.path(), json_text(&pin).into(), pinned)
        }
        Action::Unpin(pool) => session.delete(&pool.path()),
    })
}

fn overview(Pools { pools, error }: &Pools) -> String {
    let rows = pools.iter().map(|it| {
        let (signal, target) = it.adapt.as_ref().map(|adapt| (adapt.signal, adapt.target)).unzip();
        row![
            it.domain,
            it.descriptor,
            it.limit,
            it.used,
            it.amount,
            it.rule_amount,
            signal,
            target,
            state(it)
        ]
    });
    let pools = table(
        ["DOMAIN", "DESCRIPTOR", "LIMIT", "USED", "AMOUNT", "OF", "SIGNAL", "TARGET", "STATE"],
        rows,
        "No pool is known. One whose rule has no `value` is listed only if it adapts and has had requests.",
    );
    joined(
        [Some(pools), labelled("These are one node's last amounts, since the store failed: ", error)],
        "\n",
    )
}

fn state(pool: &Pool) -> String {
    match &pool.adapt {
        None => "fixed".to_owned(),
        Some(Adaptation { pin: Some(pin), .. }) => pinned(pin),
        Some(Adaptation { signal: None, .. }) => "no reports".to_owned(),
        Some(_) if pool.amount != pool.rule_amount => "lowered".to_owned(),
        Some(_) => "healthy".to_owned(),
    }
}

fn details(answer: &Pools) -> String {
    let mut parts = vec![overview(answer)];
    for pool in &answer.pools {
        parts.extend(labelled("Shared fairly by ", &pool.fair_by));
        let classes = pool.priorities.iter().map(|it| row![it.class, it.refused_at]);
        parts.push(table(["CLASS", "REFUSED AT"], classes, ""));
        let Some(adapt) = &pool.adapt else { continue };
        parts.push(format!(
            "Each second: {} admitted, {} refused, {} reports",
            adapt.admitted_per_second, adapt.refused_per_second, adapt.reports_per_second
        ));
        let moves = adapt.moves.iter().map(|it| {
            row![it.began_at, it.ended_at, it.from, it.to, it.signal, word(&it.reason).replace('_', " ")]
        });
        parts.push(table(["BEGAN", "ENDED", "FROM", "TO", "SIGNAL", "WHY"], moves, ""));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn pinned(pin: &PinFields) -> String {
    joined([Some(format!("pinned at {}", pin.amount)), labelled("until ", &pin.expires_at)], " ")
}
