//! What the two sides of TLS have in common: the protocol's parameters, Weir's own certificate, and the handshake.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use openssl::error::ErrorStack;
use openssl::pkey::Id;
use openssl::ssl::{
    Ssl, SslContextBuilder, SslMethod, SslMode, SslOptions, SslSessionCacheMode, SslVerifyMode, SslVersion,
};
use openssl::stack::StackRef;
use openssl::x509::X509;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_openssl::SslStream;

use super::explain::explain;
use super::pem::{PemFile, SetupError};

/// The ciphers of TLS 1.2. Those of 1.3 are all good.
const CIPHERS: &str = "ECDHE+AESGCM:ECDHE+CHACHA20";
/// The schemes that Go takes, apart from those with SHA-1, the preferred first.
const SIGNATURES: &str = "ECDSA+SHA256:ECDSA+SHA384:ECDSA+SHA512:ed25519:rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:\
                          rsa_pss_rsae_sha512:RSA+SHA256:RSA+SHA384:RSA+SHA512";

pub fn context() -> Result<SslContextBuilder, ErrorStack> {
    let mut context = SslContextBuilder::new(SslMethod::tls())?;
    // The lists here and the rules in `trust` decide, and not the level that a distribution has chosen.
    context.set_security_level(0);
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_cipher_list(CIPHERS)?;
    context.set_sigalgs_list(SIGNATURES)?;
    // A connection has one handshake, and a full one, so that none escapes the check of the peer's certificate.
    context.set_options(SslOptions::NO_RENEGOTIATION | SslOptions::NO_TICKET | SslOptions::NO_COMPRESSION);
    context.set_session_cache_mode(SslSessionCacheMode::OFF);
    context.set_num_tickets(0)?;
    // An asynchronous writer may repeat a write from another buffer.
    context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    // Without it, each record takes two system calls.
    context.set_read_ahead(true);
    Ok(context)
}

/// Makes `context` present the certificates of a file, of which the first must belong to the key.
pub fn present(
    context: &mut SslContextBuilder,
    certificate: &PemFile,
    key: &PemFile,
) -> Result<(), SetupError> {
    let (leaf, intermediates) = certificate.chain()?;
    let private_key = key.private_key()?;
    if !leaf.public_key().is_ok_and(|public_key| public_key.public_eq(&private_key)) {
        return Err(key.error("cannot be used with its certificate, which was made for another key"));
    }
    if ![Id::RSA, Id::EC, Id::ED25519].contains(&private_key.id()) {
        return Err(key.error("holds a kind of key that TLS cannot use: use RSA, ECDSA or Ed25519"));
    }
    context.set_certificate(&leaf)?;
    context.set_private_key(&private_key)?;
    Ok(intermediates.into_iter().try_for_each(|certificate| context.add_extra_chain_cert(certificate))?)
}

/// Shakes hands on the side that `ssl` is set to. With `judge`, the peer must show a chain that it finds no fault with.
///
/// An error of the kind `InvalidData` is TLS's own, in plain words. Any other is the connection's.
pub async fn shake_hands<S: AsyncRead + AsyncWrite + Unpin>(
    mut ssl: Ssl,
    stream: S,
    judge: Option<impl Fn(&StackRef<X509>) -> Result<(), String> + Send + Sync + 'static>,
) -> io::Result<SslStream<S>> {
    let verdict = Arc::new(OnceLock::new());
    if let Some(judge) = judge {
        let verdict = Arc::clone(&verdict);
        // OpenSSL's own context trusts nobody. It only puts the chain in order, and asks here about each objection.
        ssl.set_verify_callback(
            SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
            move |_, context| {
                context.chain().is_some_and(|chain| verdict.get_or_init(|| judge(chain)).is_ok())
            },
        );
    }
    let mut stream = SslStream::new(ssl, stream)?;
    let Err(error) = Pin::new(&mut stream).do_handshake().await else { return Ok(stream) };
    let cause =
        verdict.get().and_then(|verdict| verdict.clone().err()).or_else(|| explain(&error.to_string()));
    Err(match (cause, error.into_io_error()) {
        (Some(cause), _) => io::Error::new(ErrorKind::InvalidData, cause),
        (None, Ok(error)) => error,
        (None, Err(_)) => {
            io::Error::new(ErrorKind::UnexpectedEof, "the other side hung up during the TLS handshake")
        }
    })
}

/// A list of one protocol, as ALPN encodes it.
pub fn alpn(protocol: &str) -> Vec<u8> {
    [&[protocol.len() as u8], protocol.as_bytes()].concat()
}
