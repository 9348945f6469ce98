//! Decides whether a peer's certificate comes from a trusted authority. OpenSSL validates the chain.

use std::sync::LazyLock;

use openssl::error::ErrorStack;
use openssl::stack::StackRef;
use openssl::x509::store::{X509Store, X509StoreBuilder};
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509ExtendedKeyUsage, X509Ref, X509StoreContext, X509VerifyResult};
use openssl_sys as codes;

/// OpenSSL's level 1 refuses what Go does: signatures with MD5 or SHA-1, and RSA keys under 1,024 bits.
const SECURITY_LEVEL: i32 = 1;

/// Read at the first need, since parsing them takes a while. Those that cannot be parsed are left out. OpenSSL's
/// default paths would miss a file of `SSL_CERT_DIR` that has no hashed link, which Go reads.
static SYSTEM: LazyLock<Option<X509Store>> = LazyLock::new(|| {
    let certificates = rustls_native_certs::load_native_certs().certs;
    store_of(certificates.iter().filter_map(|der| X509::from_der(der).ok())).ok()
});

/// Which end of the connection the peer is.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Server,
    Client,
}

pub struct Trust {
    peer: Peer,
    /// One store for each authority. In a shared store, OpenSSL would try only the first of two authorities
    /// that have the same name, as an old one and its successor often do.
    stores: Vec<X509Store>,
    trusts_system: bool,
    /// The setting that names the authorities, for messages.
    setting: &'static str,
}

impl Trust {
    pub fn new(peer: Peer, authorities: Vec<X509>, setting: &'static str) -> Result<Self, ErrorStack> {
        let stores = authorities.into_iter().map(|authority| store_of([authority]));
        Ok(Self { peer, stores: stores.collect::<Result<_, _>>()?, trusts_system: false, setting })
    }

    /// Trusts the system's authorities too.
    pub fn and_the_system(self) -> Self {
        Self { trusts_system: true, ..self }
    }

    /// Gives the leaf, which comes first, if the chain is good, and else the cause and the fix. The leaf's names are
    /// left to the caller.
    pub fn verify<'a>(&self, chain: &'a StackRef<X509>) -> Result<&'a X509Ref, String> {
        let leaf = chain.get(0).ok_or_else(|| self.reject("is missing"))?;
        let system = self.trusts_system.then_some(&SYSTEM).into_iter().flat_map(|store| store.iter());
        let mut problem = None;
        for store in self.stores.iter().chain(system) {
            match self.check(store, leaf, chain).map_err(|_| self.reject("cannot be parsed"))? {
                Verdict::Good => return Ok(leaf),
                Verdict::NotFromThisAuthority => {}
                Verdict::Bad(found) => problem = problem.or(Some(found)),
            }
        }
        Err(self.reject(&problem.unwrap_or_else(|| {
            format!(
                "comes from an authority that Weir does not trust (UnknownIssuer): put that authority's \
                 certificate, or the certificate itself if it is self-signed, in {}",
                self.setting
            )
        })))
    }

    pub fn reject(&self, problem: &str) -> String {
        let peer = if self.peer == Peer::Server { "server" } else { "client" };
        format!("the {peer}'s certificate {problem}")
    }

    fn check(
        &self,
        store: &X509Store,
        leaf: &X509Ref,
        others: &StackRef<X509>,
    ) -> Result<Verdict, ErrorStack> {
        X509StoreContext::new()?.init(store, leaf, others, |context| {
            if !context.verify_cert()? {
                return Ok(verdict_on(context.error(), context.current_cert(), context.error_depth()));
            }
            let mut chain = context.chain().into_iter().flatten();
            Ok(match chain.all(|certificate| self.allows_peer(certificate)) {
                true => Verdict::Good,
                false => {
                    let usage = if self.peer == Peer::Server { "serverAuth" } else { "clientAuth" };
                    Verdict::Bad(format!(
                        "is for another purpose: issue it with the extended key usage {usage}"
                    ))
                }
            })
        })
    }

    /// Go's rule for extended key usage. OpenSSL's own check of purpose would also demand a plain key usage
    /// that many working certificates lack.
    fn allows_peer(&self, certificate: &X509Ref) -> bool {
        let role = match self.peer {
            Peer::Server => X509ExtendedKeyUsage::SSL_SERVER,
            Peer::Client => X509ExtendedKeyUsage::SSL_CLIENT,
        };
        certificate
            .extended_key_usage()
            .is_none_or(|usage| usage.intersects(role | X509ExtendedKeyUsage::ANYEKU))
    }
}

/// What one store of authorities makes of a chain.
enum Verdict {
    Good,
    NotFromThisAuthority,
    /// What is wrong with the certificate, and the fix.
    Bad(String),
}

/// Words OpenSSL's `error` about `culprit`, which is `depth` steps above the leaf.
fn verdict_on(error: X509VerifyResult, culprit: Option<&X509Ref>, depth: u32) -> Verdict {
    let subject = if depth == 0 { "" } else { "has an authority whose certificate " };
    Verdict::Bad(match (error.as_raw(), culprit) {
        (
            codes::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT
            | codes::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY
            | codes::X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE
            | codes::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
            | codes::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN
            | codes::X509_V_ERR_CERT_SIGNATURE_FAILURE,
            _,
        ) => return Verdict::NotFromThisAuthority,
        (codes::X509_V_ERR_CERT_HAS_EXPIRED, Some(culprit)) => {
            format!("{subject}expired on {}: renew it", culprit.not_after())
        }
        (codes::X509_V_ERR_CERT_NOT_YET_VALID, Some(culprit)) => {
            format!("{subject}is not valid until {}: check this machine's clock", culprit.not_before())
        }
        _ => format!("{subject}cannot be accepted ({error}): issue a new one"),
    })
}

fn store_of(authorities: impl IntoIterator<Item = X509>) -> Result<X509Store, ErrorStack> {
    let mut rules = X509VerifyParam::new()?;
    // As in Go, a trusted certificate ends a chain even if it is an intermediate, or the leaf itself.
    rules.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    rules.set_auth_level(SECURITY_LEVEL);
    let mut store = X509StoreBuilder::new()?;
    store.set_param(&rules)?;
    authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
    Ok(store.build())
}
