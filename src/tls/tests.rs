//! Each kind of certificate, in each direction. The service tests repeat the common kinds with real peers.

use std::path::Path;
use std::sync::Arc;

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;
use crate::testing::certificate_kinds::{Issued, Recipe, ec_key, rsa_key};

fn pem(path: &str) -> PemFile {
    PemFile::read(Path::new(path)).unwrap()
}

fn server(own: &Issued, client_authority: Option<&str>) -> TlsServer {
    let client_ca = client_authority.map(pem);
    TlsServer::new(&pem(&own.files.certificate), &pem(&own.files.key), client_ca.as_ref(), None, b"\x02h2")
        .unwrap()
}

fn client(authority: &str, own: Option<&Issued>, checks_name: bool) -> TlsClient {
    let identity = own
        .map(|own| Identity { certificate: (&own.files.certificate).into(), key: (&own.files.key).into() });
    let tls = ClientTls {
        authority: Some(authority.into()),
        trusts_system: false,
        identity,
        server_name: None,
        checks_name,
        settings: SettingNames { authority: "CACERT", server_name: "SAN" },
    };
    tls.load().unwrap()
}

/// What each side says of a handshake, if it fails there.
struct Complaints {
    client: Option<String>,
    server: Option<String>,
}

async fn handshake(client: TlsClient, server: TlsServer) -> Complaints {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (client, server) = tokio::join!(client.connect("localhost", Some("h2"), near), server.accept(far));
    let words = |error: std::io::Error| error.to_string();
    Complaints { client: client.err().map(words), server: server.err().map(words) }
}

/// Why `leaf` is refused by one who trusts the file `trusted`: as a server's, and as a client's.
async fn refusals(leaf: &Issued, trusted: &str) -> [Option<String>; 2] {
    let usual = Recipe::authority().self_signed();
    let as_server = handshake(client(trusted, None, false), server(leaf, None)).await;
    let presenting = client(&usual.files.certificate, Some(leaf), true);
    [as_server.client, handshake(presenting, server(&usual, Some(trusted))).await.server]
}

#[tokio::test]
async fn takes_what_go_takes() {
    let root = Recipe::authority().self_signed();
    let old_root = Recipe::version_1().self_signed();
    let intermediate = Recipe::authority().signed_by(&root);
    let self_signed_leaf = Recipe::default().self_signed();
    let pinned = Recipe::default().signed_by(&root);
    let with_key = |key| Recipe { key, ..Recipe::default() }.signed_by(&root);
    let any_usage = Recipe { extended_usage: Some("anyExtendedKeyUsage"), ..Recipe::default() };
    let enciphering = Recipe { key: rsa_key(2048), only_enciphers: true, ..Recipe::default() };
    for (kind, leaf, trusted) in [
        ("self-signed, CA:TRUE", &root, &root),
        ("self-signed, no CA", &self_signed_leaf, &self_signed_leaf),
        ("self-signed, version 1", &old_root, &old_root),
        ("CA:TRUE under an authority", &intermediate, &root),
        ("version 1", &Recipe::version_1().signed_by(&root), &root),
        ("under a version 1 authority", &Recipe::default().signed_by(&old_root), &old_root),
        ("with its intermediate", &Recipe::default().signed_by(&intermediate), &root),
        ("under a trusted intermediate", &Recipe::default().signed_by(&intermediate), &intermediate),
        ("trusted itself", &pinned, &pinned),
        ("for any purpose", &any_usage.signed_by(&root), &root),
        ("with no digitalSignature", &enciphering.signed_by(&root), &root),
        ("P-384", &with_key(ec_key(Nid::SECP384R1)), &root),
        ("P-521", &with_key(ec_key(Nid::SECP521R1)), &root),
        ("Ed25519", &with_key(PKey::generate_ed25519().unwrap()), &root),
        ("RSA of 1,024 bits", &with_key(rsa_key(1024)), &root),
    ] {
        assert_eq!(refusals(leaf, &trusted.files.certificate).await, [None, None], "{kind}");
    }
}

#[tokio::test]
async fn refuses_the_rest_and_names_the_fix() {
    let named = |subject: &str| Recipe { subject: subject.to_owned(), ..Recipe::authority() }.self_signed();
    let root = named("root");
    let impostor = named("root");
    let stranger = named("stranger");
    let lapsed_root = Recipe { days: [-2, -1], ..Recipe::authority() }.self_signed();
    let under_root = |recipe: Recipe| recipe.signed_by(&root);
    let under_leaf = |recipe| Recipe::default().signed_by(&under_root(recipe));
    let for_mail = Recipe { extended_usage: Some("emailProtection"), ..Recipe::default() };
    for (leaf, trusted, expected) in [
        (&stranger, &root, "does not trust (UnknownIssuer): put that authority's certificate"),
        (&Recipe::default().signed_by(&stranger), &root, "does not trust"),
        (&Recipe::version_1().signed_by(&stranger), &root, "does not trust"),
        (&impostor, &root, "does not trust"),
        (&Recipe::default().signed_by(&impostor), &root, "does not trust"),
        (&under_root(Recipe { days: [-2, -1], ..Recipe::default() }), &root, "'s certificate expired on"),
        (&under_root(Recipe { days: [-2, -1], ..Recipe::version_1() }), &root, "renew it"),
        (&lapsed_root, &lapsed_root, "'s certificate expired on"),
        (&Recipe::default().signed_by(&lapsed_root), &lapsed_root, "an authority whose certificate expired"),
        (&under_root(Recipe { days: [1, 2], ..Recipe::default() }), &root, "check this machine's clock"),
        (&under_leaf(Recipe::default()), &root, "invalid CA certificate"),
        (&under_leaf(Recipe::version_1()), &root, "invalid CA certificate"),
        (&under_root(for_mail), &root, "is for another purpose"),
        (&under_root(Recipe { digest: MessageDigest::sha1(), ..Recipe::default() }), &root, "too weak"),
    ] {
        for refusal in refusals(leaf, &trusted.files.certificate).await {
            assert!(refusal.as_ref().is_some_and(|text| text.contains(expected)), "{expected}: {refusal:?}");
        }
    }
}

#[tokio::test]
async fn a_certificate_for_servers_is_not_one_for_clients() {
    let root = Recipe::authority().self_signed();
    let leaf = Recipe { extended_usage: Some("serverAuth"), ..Recipe::default() }.signed_by(&root);
    let [as_server, as_client] = refusals(&leaf, &root.files.certificate).await;
    assert_eq!(as_server, None);
    assert!(as_client.unwrap().ends_with("the extended key usage clientAuth"));
}

#[tokio::test]
async fn a_bundle_may_hold_two_authorities_of_one_name() {
    let roots = [(); 2].map(|()| Recipe { subject: "root".to_owned(), ..Recipe::authority() }.self_signed());
    let bundle = tempfile::NamedTempFile::new().unwrap();
    let texts = roots.each_ref().map(|root| std::fs::read(&root.files.certificate).unwrap());
    std::fs::write(&bundle, texts.concat()).unwrap();
    for root in &roots {
        let leaf = Recipe::version_1().signed_by(root);
        assert_eq!(refusals(&leaf, bundle.path().to_str().unwrap()).await, [None, None]);
    }
}

#[tokio::test]
async fn a_wrong_name_is_refused_with_the_names_that_there_are() {
    let root = Recipe::authority().self_signed();
    let nameless = Recipe { subject: "localhost".to_owned(), ..Recipe::version_1() };
    for (recipe, names) in [
        (Recipe { name: "cache.test", ..Recipe::default() }, "it is for cache.test"),
        (nameless, "it has no subject alternative name"),
    ] {
        let server = server(&recipe.signed_by(&root), None);
        let refusal = handshake(client(&root.files.certificate, None, true), server).await.client.unwrap();
        assert!(refusal.ends_with(&format!("{names}. Issue it for that name, or set SAN")), "{refusal}");
    }
}

/// OpenSSL will not present a certificate with another's key, so rustls plays the impostor.
#[tokio::test]
#[expect(deprecated, reason = "ring is the only provider in the build")]
async fn a_trusted_certificate_is_no_use_without_its_key() {
    let root = Recipe::authority().self_signed();
    let (trusted, own) = (&root.files.certificate, Recipe::default().signed_by(&root));
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let other_key = PrivateKeyDer::from_pem_file(&own.files.key).unwrap();
    let other_key = provider.key_provider.load_private_key(other_key).unwrap();
    let certificate = CertificateDer::from_pem_file(trusted).unwrap();
    let copied: Arc<SingleCertAndKey> =
        Arc::new(CertifiedKey::new(vec![certificate.clone()], other_key).into());
    let mut roots = RootCertStore::empty();
    roots.add(certificate).unwrap();
    for version in rustls::ALL_VERSIONS {
        let builder =
            ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]);
        let posing = builder.unwrap().with_no_client_auth().with_cert_resolver(copied.clone());
        let (near, far) = tokio::io::duplex(1 << 16);
        let posing = TlsAcceptor::from(Arc::new(posing)).accept(far);
        let (refusal, _) = tokio::join!(client(trusted, None, true).connect("localhost", None, near), posing);
        assert_eq!(refusal.unwrap_err().to_string(), "bad signature");

        let builder =
            ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]);
        let posing =
            builder.unwrap().with_root_certificates(roots.clone()).with_client_cert_resolver(copied.clone());
        let (near, far) = tokio::io::duplex(1 << 16);
        let posing = TlsConnector::from(Arc::new(posing)).connect("localhost".try_into().unwrap(), near);
        let server = server(&own, Some(trusted));
        let (refusal, _) = tokio::join!(server.accept(far), posing);
        assert_eq!(refusal.unwrap_err().to_string(), "bad signature");
    }
}

#[tokio::test]
async fn the_common_faults_of_a_handshake_are_explained() {
    let own = Recipe::authority().self_signed();
    let trusted = &own.files.certificate;
    let anonymous = handshake(client(trusted, None, true), server(&own, Some(trusted))).await;
    assert_eq!(anonymous.server.unwrap(), "the client showed no certificate");

    let stranger = Recipe::authority().self_signed();
    let distrusted = handshake(client(trusted, None, true), server(&stranger, None)).await;
    assert!(distrusted.server.unwrap().starts_with("the other side refused Weir's certificate"));

    let (server, (near, far)) = (server(&own, None), tokio::io::duplex(1 << 16));
    let offering_http1 = client(trusted, None, true).connect("localhost", Some("http/1.1"), near);
    let (refusal, _) = tokio::join!(server.accept(far), offering_http1);
    assert!(refusal.unwrap_err().to_string().contains("gRPC needs h2"));

    let plain = tokio::io::join(&b"-ERR unknown command\r\n"[..], tokio::io::sink());
    let refusal = client(trusted, None, true).connect("localhost", None, plain).await.err().unwrap();
    assert!(refusal.to_string().starts_with("the other side does not speak TLS"), "{refusal}");
}
