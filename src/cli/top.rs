//! `weir top` and `weir busiest`: the clients that the fleet refuses most, and those that it admits most.

use std::process::ExitCode;

use super::admin::text::{Cell, row, table};
use super::admin::{self, ConnectionArgs, with_query};
use crate::admin::reports::Report;
use crate::admin::reports::clients::{Ranking, RankingQuery, Rankings};
use crate::admin::reports::history::{HistoryQuery, RefusedHistory};
use crate::fleet::{Client, Scope};

/// Show the clients that are refused most, now or over a past time
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir top\n  weir top --since 2h --rule shop.client")]
pub struct TopArgs {
    /// Sum the time since then, up to a day: a duration such as 30m, or an RFC 3339 time
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

/// Show the clients with the most admitted calls
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir busiest\n  weir busiest --rule shop.client")]
pub struct BusiestArgs {
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
struct Selection {
    /// Only this rule, named as in the column RULE
    #[arg(long, short)]
    rule: Option<String>,
    /// Only the figures of the node that is asked, and not the fleet's
    #[arg(long)]
    node: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl Selection {
    fn query(&self) -> RankingQuery {
        let scope = Some(if self.node { Scope::Node } else { Scope::Fleet });
        RankingQuery { scope, rule: self.rule.clone(), ..RankingQuery::default() }
    }
}

pub fn top(TopArgs { since, selection }: TopArgs) -> ExitCode {
    let query = selection.query();
    admin::run(selection.connection, |session| match since {
        None => session.report(&with_query("/v1/refused", &query), refused_now),
        since => {
            let query =
                HistoryQuery { scope: query.scope, rule: query.rule, since, ..HistoryQuery::default() };
            session.report(&with_query("/v1/history/refused", &query), refused_before)
        }
    })
}

pub fn busiest(BusiestArgs { selection }: BusiestArgs) -> ExitCode {
    let path = with_query("/v1/busiest", &selection.query());
    admin::run(selection.connection, |session| session.report(&path, admitted_now))
}

/// Each client with its rule and its rate, the highest first.
fn by_rate(report: &Report<Rankings>) -> impl Iterator<Item = (&Ranking, &Client, String)> {
    let clients = report.figures.rules.iter().flat_map(|rule| rule.clients.iter().map(move |it| (rule, it)));
    let mut clients: Vec<_> = clients.collect();
    clients.sort_by(|(_, one), (_, other)| other.per_second.total_cmp(&one.per_second));
    clients.into_iter().map(|(rule, client)| (rule, client, format!("{:?}", client.per_second)))
}

pub fn refused_now(report: &Report<Rankings>) -> String {
    let rows = by_rate(report).map(|(rule, client, rate)| {
        let verdict = if rule.shadow { "shadow" } else { "refused" };
        row![rate, client.count, verdict, rule.rule, client.descriptor, client.limit]
    });
    let (place, nobody) = match report.coverage.scope {
        Scope::Fleet => ("VERDICT IN THE FLEET", "The fleet has refused nobody lately."),
        Scope::Node => ("VERDICT ON THIS NODE", "This node has refused nobody lately."),
    };
    table(["PER SECOND", "COUNT", place, "RULE", "DESCRIPTOR", "LIMIT"], rows, nobody)
}

fn refused_before(Report { figures: history, .. }: &Report<RefusedHistory>) -> String {
    let rows = history.clients.iter().map(|client| {
        let shadow = Some(client.shadow_refused).filter(|count| *count > 0);
        row![client.refused, shadow, client.rule, client.descriptor]
    });
    let nobody = format!("Nobody has been refused since {}.", history.from.cell());
    table(["REFUSED", "IN SHADOW", "RULE", "DESCRIPTOR"], rows, &nobody)
}

fn admitted_now(report: &Report<Rankings>) -> String {
    let rows =
        by_rate(report).map(|(rule, client, rate)| row![rate, client.count, rule.rule, client.descriptor]);
    let nobody = "No call that met a rule has been admitted lately.";
    table(["PER SECOND", "ADMITTED", "RULE", "DESCRIPTOR"], rows, nobody)
}
