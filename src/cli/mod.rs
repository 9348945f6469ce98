//! The command line: one file a command.

mod admin;
mod audit;
mod blocks;
mod boosts;
mod call;
mod check;
mod clients;
mod credits;
mod diff;
mod explain;
mod health;
mod init;
mod limits;
mod nodes;
mod penalties;
mod pools;
mod serve;
mod shadows;
mod simulate;
mod streams;
mod tail;
mod test;
mod top;
mod unknown_arguments;
mod unmatched;
mod usage;
mod xds_rules;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::streams::{complain, print};
use crate::rules::descriptor;

/// A global rate limit service for Envoy
#[derive(Parser)]
#[command(name = "weir", version, args_conflicts_with_subcommands = true)]
#[command(long_about = None, after_help = "Examples:
  weir --config rules/
  weir call shop client=client-42")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service (also what a bare `weir` does)
    ///
    /// Settings come from the environment, under the names that envoyproxy/ratelimit uses and as WEIR_*.
    /// A flag beats its variable.
    #[command(after_help = "Examples:
  weir serve --config rules/
  weir serve --config rules.yaml --redis redis://127.0.0.1:6379")]
    Serve(serve::Args),
    Init(init::Args),
    Check(check::Args),
    Diff(diff::Args),
    Test(test::Args),
    Explain(explain::Args),
    Call(call::Args),
    Simulate(Box<simulate::Args>),
    Limits(limits::Args),
    Clients(clients::Args),
    Boosts(boosts::Args),
    Credits(credits::Args),
    Blocks(blocks::Args),
    Exemptions(blocks::ExemptionArgs),
    Shadows(shadows::Args),
    Pools(pools::Args),
    Penalties(penalties::Args),
    Top(top::TopArgs),
    Busiest(top::BusiestArgs),
    Unmatched(unmatched::Args),
    Tail(tail::Args),
    Nodes(nodes::Args),
    Audit(audit::Args),
    Usage(usage::Args),
    XdsRules(xds_rules::Args),
    Health(health::Args),
    /// Print the completion script for a shell
    #[command(
        after_help = "Example:\n  weir completions bash > ~/.local/share/bash-completion/completions/weir"
    )]
    Completions {
        shell: Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let mut arguments = std::env::args_os().collect();
    let ignored_arguments = unknown_arguments::remove(&mut arguments, Cli::command());
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        // Such an error quotes the arguments.
        Err(error) if error.use_stderr() => {
            complain(error.render().to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(args) => serve::run(args, ignored_arguments),
        Command::Init(args) => init::run(args),
        Command::Check(args) => check::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Test(args) => test::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Call(args) => call::run(args),
        Command::Simulate(args) => simulate::run(*args),
        Command::Limits(args) => limits::run(args),
        Command::Clients(args) => clients::run(args),
        Command::Boosts(args) => boosts::run(args),
        Command::Credits(args) => credits::run(args),
        Command::Blocks(args) => blocks::run(args),
        Command::Exemptions(args) => blocks::run_for_exemptions(args),
        Command::Shadows(args) => shadows::run(args),
        Command::Penalties(args) => penalties::run(args),
        Command::Top(args) => top::top(args),
        Command::Busiest(args) => top::busiest(args),
        Command::Unmatched(args) => unmatched::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Nodes(args) => nodes::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Usage(args) => usage::run(args),
        Command::Pools(args) => pools::run(args),
        Command::XdsRules(args) => xds_rules::run(args),
        Command::Health(args) => health::run(args),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: Shell) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
    print(&script);
    ExitCode::SUCCESS
}
