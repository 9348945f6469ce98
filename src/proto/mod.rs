//! Types generated from `proto/`. Only `server`, `client`, the xDS source, `weir call` and the fuzz targets use them.

#[cfg(feature = "server")]
mod json;

pub use self::generated::*;
#[cfg(feature = "server")]
pub use self::json::{from_struct, to_struct, to_value};

#[allow(clippy::all, dead_code)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

/// The rate limit API as published, with `string` entries, for reflection.
#[cfg(feature = "server")]
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rls.descriptors"));

/// The gRPC metadata that, set to `true`, makes a call a look, which changes nothing.
pub const LOOK_METADATA: &str = "weir-look";
/// The gRPC metadata that, set to `true`, says that the call's costs come with a check and are no report.
pub const CHECK_METADATA: &str = "weir-check";
/// In an answer's gRPC metadata, the position of each descriptor whose cost can never fit. A status has no field for
/// it.
#[cfg(feature = "server")]
pub const NEVER_FITS_METADATA: &str = "weir-never-fits";
