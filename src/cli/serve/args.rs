//! The flags of `weir serve`. Each takes the place of a variable.

use std::path::PathBuf;

use crate::settings::Reader;

#[derive(clap::Args)]
pub struct Args {
    /// A rule file or a folder of them, reloaded on change. Counts stay in memory unless a Redis is named
    #[arg(long, short, value_name = "PATH")]
    pub config: Option<PathBuf>,
    /// The Redis to count in: redis://HOST:PORT, HOST:PORT or the path of a socket (REDIS_URL)
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The address for gRPC, HTTP and debug, by default all of them (GRPC_HOST, HOST, DEBUG_HOST)
    #[arg(long)]
    host: Option<String>,
    /// The port that Envoy calls, by default 8081 (GRPC_PORT)
    #[arg(long, value_name = "PORT")]
    grpc_port: Option<u16>,
    /// The port of /healthcheck and /json, by default 8080 (PORT)
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// The port of /rlconfig and /stats, by default 6070 (DEBUG_PORT)
    #[arg(long, value_name = "PORT")]
    debug_port: Option<u16>,
    /// The port of the admin API and the console, by default 6080 (WEIR_ADMIN_PORT)
    #[arg(long, value_name = "PORT")]
    admin_port: Option<u16>,
    /// Where the state is kept when there is no Redis, or `off`; by default weir-data/GRPC_PORT/state (WEIR_STATE_FILE)
    #[arg(long, value_name = "PATH")]
    state_file: Option<String>,
    /// Threads that answer gRPC calls, by default the CPU limit less one (WEIR_THREADS)
    #[arg(long, value_name = "COUNT")]
    threads: Option<u16>,
    /// Count as usual, but admit every request (SHADOW_MODE)
    #[arg(long)]
    shadow: bool,
    /// error, warn (the default), info, debug or trace (LOG_LEVEL)
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

impl Args {
    pub fn apply(&self, reader: &mut Reader) {
        let number = |number: Option<u16>| number.map(|number| number.to_string());
        for (name, value) in [
            ("REDIS_URL", self.redis.clone()),
            ("BACKEND_TYPE", self.redis.as_ref().map(|_| "redis".to_owned())),
            ("GRPC_HOST", self.host.clone()),
            ("HOST", self.host.clone()),
            ("DEBUG_HOST", self.host.clone()),
            ("GRPC_PORT", number(self.grpc_port)),
            ("PORT", number(self.http_port)),
            ("DEBUG_PORT", number(self.debug_port)),
            ("WEIR_ADMIN_PORT", number(self.admin_port)),
            ("WEIR_STATE_FILE", self.state_file.clone()),
            ("WEIR_THREADS", number(self.threads)),
            ("SHADOW_MODE", self.shadow.then(|| "true".to_owned())),
            ("LOG_LEVEL", self.log_level.clone()),
        ] {
            if let Some(value) = value {
                reader.set(name, value);
            }
        }
    }
}
