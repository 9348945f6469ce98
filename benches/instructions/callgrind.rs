//! Counts the instructions that a running process spends on a stretch of work, with valgrind's callgrind.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::process::Process;

pub struct Callgrind {
    /// Holds the profile, and the pipes by which `vgdb` reaches the process.
    folder: TempDir,
    /// The process is a Redis of Weir's, in which only the calls that decide requests count.
    only_decisions: bool,
}

/// What a stretch of work took.
pub struct Counted {
    /// Those of all of the process's threads, outside the kernel.
    pub instructions: u64,
    /// How many calls of a script decided requests, if only those were counted.
    pub decisions: Option<u64>,
    /// The profile for `callgrind_annotate`: of the whole, or of the longest such call.
    pub profile: String,
}

impl Callgrind {
    /// A node's exchanges with its fleet cost Redis a fixed amount a second. Valgrind's slow pace would divide that
    /// among a twentieth as many requests, so `only_decisions` leaves it out.
    pub fn new(only_decisions: bool) -> Self {
        Self { folder: TempDir::new().unwrap(), only_decisions }
    }

    /// The program starts uninstrumented, which is several times faster.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = with_a_services_identity(valgrind());
        command.args(["--tool=callgrind", "--instr-atstart=no", "--quiet"]);
        command.args(["--vgdb-poll=100", &self.pipes_option()]);
        command.arg(format!("--callgrind-out-file={}", self.folder.path().join("profile").display()));
        command.args(self.only_decisions.then_some("--dump-after=evalShaCommand"));
        command.arg(program);
        command
    }

    pub fn count(&self, process: u32, work: impl FnOnce()) -> Counted {
        self.tell(process, "instrumentation on");
        work();
        self.tell(process, "dump");
        let dumps = (1..)
            .map_while(|part| fs::read_to_string(self.folder.path().join(format!("profile.{part}"))).ok());
        let total_of =
            |dump: &String| dump.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok());
        // Each dump ends with a script, and those of the shared state never call MGET.
        let counted =
            Vec::from_iter(dumps.filter(|dump| !self.only_decisions || dump.contains("mgetCommand")));
        Counted {
            instructions: counted.iter().filter_map(total_of).sum(),
            decisions: self.only_decisions.then_some(counted.len() as u64),
            profile: counted
                .into_iter()
                .max_by_key(total_of)
                .expect("nothing was counted; has Redis its symbols?"),
        }
    }

    fn tell(&self, process: u32, order: &str) {
        let mut vgdb = with_a_services_identity("vgdb");
        // Containers often forbid ptrace. Without it the process reads the order when one of its timers next fires.
        vgdb.args([&format!("--pid={process}"), &self.pipes_option(), "--max-invoke-ms=0", order]);
        let mut vgdb = Process::start(&mut vgdb);
        assert!(vgdb.wait_for_exit().success(), "vgdb could not say {order}");
    }

    fn pipes_option(&self) -> String {
        format!("--vgdb-prefix={}", self.folder.path().join("vgdb").display())
    }
}

/// The pipes are named after the user and the host in the environment, and a service has only `HOST`.
fn with_a_services_identity(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_remove("LOGNAME").env_remove("USER").env("HOST", "127.0.0.1");
    command
}

/// In full, because a service starts with no `PATH`.
fn valgrind() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join("valgrind"));
    candidates.find(|file| Path::is_file(file)).expect("this benchmark needs valgrind")
}
