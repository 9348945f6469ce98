use super::*;
use crate::testing::certificates::{Authority, Leaf};
use crate::testing::process::{free_port, wait_until};
use crate::testing::redis::Redis;
use crate::testing::sentinel::MASTER_NAME;
use crate::tls::{ClientTls, Identity};

fn files(trusted: &Authority, identity: Option<&Leaf>, any_name: bool) -> Option<ClientTls> {
    Some(ClientTls {
        identity: identity.map(|leaf| Identity {
            certificate: leaf.certificate.clone().into(),
            key: leaf.key.clone().into(),
        }),
        checks_name: !any_name,
        ..ClientTls::also_trusting(Some(trusted.certificate().into()), ServerConfig::TLS_SETTINGS)
    })
}

fn by_name(port: u16) -> Endpoint {
    Endpoint::Tcp { host: "localhost".to_owned(), port }
}

/// A server whose certificate has only the name `localhost`, and its TLS port.
fn start_server(authority: &Authority, configuration: &str, arguments: &[&str]) -> (Redis, u16) {
    let (Leaf { certificate, key }, port) = (authority.issue(&["localhost"]), free_port());
    let configuration = format!(
        "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {}\n{configuration}\n",
        authority.certificate()
    );
    (Redis::start_configured(free_port(), &configuration, arguments), port)
}

#[tokio::test]
async fn checks_the_chain_always_and_the_name_unless_told_not_to() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let ((_redis, port), client) = (start_server(&authority, "", &[]), authority.issue(&["weir"]));
    let attempt = async |address, trusted: &Authority, identity: Option<&Leaf>, any_name| {
        let tls = files(trusted, identity, any_name);
        problem(ServerConfig { tls, ..ServerConfig::new(Topology::Single(address)) }).await
    };
    assert_eq!(attempt(by_name(port), &authority, Some(&client), false).await, None);
    assert_eq!(attempt(tcp(port), &authority, Some(&client), true).await, None);
    assert!(attempt(tcp(port), &authority, Some(&client), false).await.unwrap().contains("NotValidForName"));
    assert!(attempt(tcp(port), &stranger, Some(&client), true).await.unwrap().contains("UnknownIssuer"));
    assert!(attempt(by_name(port), &authority, None, false).await.is_some());
    assert!(problem(single(port)).await.is_some());
}

/// The first server is reached by its name, and announces an address that no certificate lists.
async fn assert_works_only_for_any_name(topology: Topology, authority: &Authority, leader: &Redis) {
    let client = authority.issue(&["weir"]);
    let config = |any_name| ServerConfig {
        tls: files(authority, Some(&client), any_name),
        ..ServerConfig::new(topology.clone())
    };
    let refusal = problem(config(false)).await.unwrap();
    assert!(refusal.contains("NotValidForName"), "{refusal}");
    assert_eq!(problem(config(true)).await, None);
    assert_eq!(leader.call(&["GET", "n"]).integer(), 1);
}

#[tokio::test]
async fn reaches_the_leader_that_a_sentinel_names() {
    let authority = Authority::generate();
    let (leader, leader_port) = start_server(&authority, "", &[]);
    let watch = format!("tls-replication yes\nsentinel monitor {MASTER_NAME} 127.0.0.1 {leader_port} 1");
    let (_sentinel, port) = start_server(&authority, &watch, &["--sentinel"]);
    let topology = Topology::Sentinel { master: MASTER_NAME.to_owned(), sentinels: vec![by_name(port)] };
    assert_works_only_for_any_name(topology, &authority, &leader).await;
}

#[tokio::test]
async fn reaches_the_master_that_a_cluster_announces() {
    let authority = Authority::generate();
    let options = "cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1";
    let (master, port) = start_server(&authority, options, &[]);
    let slots = (0..16384).map(|slot| slot.to_string());
    master.call(&Vec::from_iter(["CLUSTER", "ADDSLOTS"].map(str::to_owned).into_iter().chain(slots)));
    wait_until("the cluster is up", || master.call(&["CLUSTER", "INFO"]).text().contains("cluster_state:ok"));
    assert_works_only_for_any_name(Topology::Cluster { seeds: vec![by_name(port)] }, &authority, &master)
        .await;
}
