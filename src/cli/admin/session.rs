//! A command's flags for the connection, and its calls to the admin API.

use std::path::PathBuf;
use std::process::ExitCode;

use http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::{Client, Rejected};
use super::text::Cell;
use crate::admin::input::Reason;
use crate::admin::reports::Report;
use crate::cli::streams::{complain, print};
use crate::failure::Failure;

/// The flags of every command.
#[derive(clap::Args)]
pub struct ConnectionArgs {
    /// The admin listener, with https:// for TLS; by default from WEIR_ADMIN_HOST and WEIR_ADMIN_PORT, else
    /// 127.0.0.1:6080. The token is read from WEIR_ADMIN_TOKEN
    #[arg(long, short, global = true, value_name = "HOST:PORT")]
    address: Option<String>,
    /// Speak TLS, and trust the authorities in this PEM file; by default WEIR_ADMIN_CACERT
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Print the service's JSON
    #[arg(long, global = true)]
    json: bool,
}

/// The flags of every command that can change something.
#[derive(clap::Args)]
pub struct CommonArgs {
    #[command(flatten)]
    connection: ConnectionArgs,
    /// Why the change is made, for the log and the audit log
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,
}

impl From<ConnectionArgs> for CommonArgs {
    fn from(connection: ConnectionArgs) -> Self {
        Self { connection, reason: None }
    }
}

/// One command's calls to the admin API. Each method gives the text to print.
pub struct Session {
    pub client: Client,
    pub as_json: bool,
    pub reason: Option<String>,
}

/// Prints what `perform` gives. The exit status is 1 if the service refuses a request, and 2 if there is no answer.
pub fn run(
    args: impl Into<CommonArgs>,
    perform: impl FnOnce(&Session) -> Result<String, Failure>,
) -> ExitCode {
    let CommonArgs { connection: ConnectionArgs { address, cacert, json }, reason } = args.into();
    match Client::new(address, cacert).and_then(|client| perform(&Session { client, as_json: json, reason }))
    {
        Ok(output) => {
            print(output.as_bytes());
            ExitCode::SUCCESS
        }
        Err(error) => {
            complain(format!("error: {error}"));
            ExitCode::from(if error.is::<Rejected>() { 1 } else { 2 })
        }
    }
}

/// Adds a query to a path, which may have one already.
pub fn with_query(path: &str, query: &impl Serialize) -> String {
    match serde_urlencoded::to_string(query).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' }),
    }
}

impl Session {
    pub fn fetch<R: DeserializeOwned>(&self, path: &str) -> Result<R, Failure> {
        self.client.json(Method::GET, path, Vec::new())
    }

    pub fn download(&self, path: &str) -> Result<String, Failure> {
        self.client.send(Method::GET, path, Vec::new())
    }

    pub fn get<R: DeserializeOwned>(
        &self,
        path: &str,
        describe: fn(&R) -> String,
    ) -> Result<String, Failure> {
        self.show(&self.fetch(path)?, describe)
    }

    /// As `get`, for a report, whose warnings say what its figures lack.
    pub fn report<R: DeserializeOwned>(
        &self,
        path: &str,
        describe: fn(&Report<R>) -> String,
    ) -> Result<String, Failure> {
        let answer = self.fetch(path)?;
        let report: Report<R> = read(&answer)?;
        report.coverage.warnings.iter().for_each(|warning| complain(format!("warning: {}", warning.cell())));
        self.show(&answer, describe)
    }

    /// Fetches the pages of a list. `take` gets each, and gives its `next` if it wants more.
    pub fn pages<R: DeserializeOwned>(
        &self,
        path: &str,
        mut take: impl FnMut(R) -> Option<String>,
    ) -> Result<(), Failure> {
        let mut next = take(self.fetch(path)?);
        while let Some(after) = next {
            next = take(self.fetch(&with_query(path, &[("after", after)]))?);
        }
        Ok(())
    }

    /// Makes a change whose answer has a body.
    pub fn change<R: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        describe: fn(&R) -> String,
    ) -> Result<String, Failure> {
        self.show(&self.client.json(method, &self.with_reason(path), body)?, describe)
    }

    pub fn delete(&self, path: &str) -> Result<String, Failure> {
        self.client.send(Method::DELETE, &self.with_reason(path), Vec::new())
    }

    fn with_reason(&self, path: &str) -> String {
        with_query(path, &Reason { reason: self.reason.clone() })
    }

    fn show<R: DeserializeOwned>(
        &self,
        answer: &Value,
        describe: fn(&R) -> String,
    ) -> Result<String, Failure> {
        Ok(if self.as_json { answer.to_string() } else { describe(&read(answer)?) } + "\n")
    }
}

fn read<R: DeserializeOwned>(answer: &Value) -> Result<R, String> {
    R::deserialize(answer).map_err(|error| format!("the answer is not that of this version of Weir: {error}"))
}
