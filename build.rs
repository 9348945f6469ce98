//! Compiles `proto/` without a system `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

const RATE_LIMIT: &str = "envoy/service/ratelimit/v3/rls.proto";
const XDS: [&str; 2] =
    ["envoy/service/discovery/v3/ads.proto", "ratelimit/config/ratelimit/v3/rls_conf.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    // Reflection keeps the published types.
    fs::write(out.join("rls.descriptors"), protox::compile([RATE_LIMIT], ["proto"])?.encode_to_vec())?;

    let mut files: FileDescriptorSet = protox::compile([RATE_LIMIT, XDS[0], XDS[1]], ["proto"])?;
    files.file.iter_mut().flat_map(|file| &mut file.message_type).for_each(request_text_as_bytes);
    tonic_prost_build::configure()
        .bytes(".envoy.extensions.common.ratelimit.v3")
        .bytes(".envoy.service.ratelimit.v3")
        .include_file("protos.rs")
        .compile_fds(files)?;
    Ok(())
}

/// Envoy sends header bytes unchecked in `string` fields and admits a request whose call fails, so
/// decoding them as UTF-8 would let one Latin-1 byte bypass every limit.
fn request_text_as_bytes(message: &mut DescriptorProto) {
    if matches!(message.name(), "RateLimitRequest" | "Entry") {
        for field in message.field.iter_mut().filter(|field| field.r#type() == Type::String) {
            field.set_type(Type::Bytes);
        }
    }
    message.nested_type.iter_mut().for_each(request_text_as_bytes);
}
