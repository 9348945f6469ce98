//! Each kind's stored form, and the search for blocks.

use serde_json::json;

use super::*;
use crate::rules::descriptor;
use crate::shared_state::{Change, Record};

fn assert_stored<K: Kind>(target: Target, value: Option<K>, key: &str, text: &str) {
    let change = Change::new(target, 7, value);
    let record = Record { key: key.to_owned(), value: text.to_owned() };
    assert_eq!(change.to_record(), record);
    assert_eq!(Change::from_record(&record, &mut K::Cache::default()).unwrap(), change);
}

#[test]
fn an_override_s_record_has_format_1() {
    let key = r#"["d","client=a\\,\\x09\\xff"]"#;
    let target = || Target::parse("d", "client=a\\,\t\\xff").unwrap();
    let until = |expires_at, spec| {
        let valid = SpecCache::default().validate(serde_json::from_value(spec).unwrap(), None).unwrap();
        Some(Override { valid, expires_at, beneath: None })
    };
    let text = r#"{"version":7,"limits":{"rate":0.5,"capacity":1,"shadow_mode":true},"expires_at":9}"#;
    assert_stored(target(), until(Some(9), json!({ "rate": 0.5, "shadow_mode": true })), key, text);
    let text = r#"{"version":7,"limits":{"rate_limit":{"unlimited":true}}}"#;
    assert_stored(target(), until(None, json!({ "rate_limit": { "unlimited": true } })), key, text);
    let spec = OverrideSpec { rate: Some(2.into()), merges: true, ..OverrideSpec::default() };
    let valid = SpecCache::default().validate(spec, None).unwrap();
    let top = Override { valid, expires_at: Some(9), beneath: None };
    let text = r#"{"version":7,"limits":{"rate":2,"capacity":2},"merges":true,"expires_at":9,"beneath":{"limits":{"rate":1,"capacity":1}}}"#;
    assert_stored(
        target(),
        Override::stack(until(None, json!({ "rate": 1 })).as_ref(), Some(&top)),
        key,
        text,
    );
    assert_stored::<Override>(target(), None, key, r#"{"version":7}"#);

    let (purge, record) = (
        Change::<Override> { target: target(), revision: None },
        Record { key: key.into(), value: "".into() },
    );
    assert_eq!(purge.to_record(), record);
    assert_eq!(Change::from_record(&record, &mut SpecCache::default()).unwrap(), purge);
}

#[test]
fn the_records_of_credits_have_format_1() {
    let owner = super::Owner { domain: "d".into(), client: "a,b".into(), limit: "m".into() };
    let grant = super::Grant { amount: -5, at: 9, reason: Some("refund".into()) };
    let (key, text) =
        (r#"["d","client=a\\,b,limit=m,id=i"]"#, r#"{"version":7,"amount":-5,"at":9,"reason":"refund"}"#);
    assert_stored(owner.grant("i").unwrap(), Some(grant), key, text);
    let spending = super::Spending(crate::store::usage::Spent { taken: 3, returned: 1 });
    let (key, text) =
        (r#"["d","client=a\\,b,limit=m,place=01abcdefs9"]"#, r#"{"version":7,"taken":3,"returned":1}"#);
    assert_stored(owner.spending("01abcdefs9".parse().unwrap()).unwrap(), Some(spending), key, text);
}

#[test]
fn the_other_kinds_records_have_format_1() {
    let (of_client, of_descriptor) = (r#"["d","a,\"é"]"#, r#"["d","client=a"]"#);
    let name = || Target::client("d", "a,\"é").unwrap();
    let target = || Target::parse("d", "client=a").unwrap();
    let both = Assignment::new(Some("pro"), Some(17.try_into().unwrap())).unwrap();
    assert_stored(name(), Some(both), of_client, r#"{"version":7,"plan":"pro","billing_day":17}"#);
    assert_stored::<Assignment>(name(), None, of_client, r#"{"version":7}"#);

    let boost = Boost::new(&json!({ "a": 5, "b": "unlimited", "c": { "burst": 2 } })).unwrap();
    let boost = Boost { expires_at: Some(9), reason: Some("launch\n".into()), ..boost };
    let text = r#"{"version":7,"limits":{"a":5,"b":"unlimited","c":{"burst":2}},"expires_at":9,"reason":"launch\n"}"#;
    assert_stored(name(), Some(boost), of_client, text);
    assert_stored::<Boost>(name(), None, of_client, r#"{"version":7}"#);

    let block = Block { expires_at: Some(9), reason: Some("abuse".into()) };
    let text = r#"{"version":7,"blocked":true,"expires_at":9,"reason":"abuse"}"#;
    assert_stored(target(), Some(block), of_descriptor, text);
    assert_stored(target(), Some(Block::default()), of_descriptor, r#"{"version":7,"blocked":true}"#);
    assert_stored(target(), Some(Exemption::default()), of_descriptor, r#"{"version":7,"exempt":true}"#);
    let ranges = ["10.1.0.0/16", "2001:db8::/32"].map(|text| text.parse().unwrap()).into_iter().collect();
    let list = RangeList {
        effect: Treatment::Block,
        key: "ip".into(),
        ranges: std::sync::Arc::new(ranges),
        expires_at: None,
        reason: None,
    };
    let text = r#"{"version":7,"effect":"block","key":"ip","ranges":"EAoBYCABDbg="}"#;
    assert_stored(RangeList::target("d", "drop").unwrap(), Some(list), r#"["d","drop"]"#, text);
    assert_stored::<Block>(target(), None, of_descriptor, r#"{"version":7}"#);

    let pin = Pin { amount: 0, expires_at: Some(9) };
    assert_stored(target(), Some(pin), of_descriptor, r#"{"version":7,"amount":0,"expires_at":9}"#);
}

#[test]
fn a_block_matches_descriptors_that_have_all_of_its_entries() {
    let tables = Tables::default();
    let set =
        |text: &str, block: Option<Block>| tables.set(&Block::target("d", text).unwrap(), block.as_ref());
    let found = |text: &str| {
        let found = tables.standings.of("d", &descriptor::parse(text).unwrap());
        found.map(|block| block.entries())
    };
    let blocks =
        ["user=u,org=a", "org=a,user=v", "ip=203.0.113.9/24", "ip=2001:DB8::/32,org=b", "ip=::ffff:10.0.0.1"];
    blocks.iter().for_each(|text| set(text, Some(Block::default())));
    for (asked, block) in [
        ("org=a", None),
        ("user=u", None),
        ("org=a,path=/,user=u", Some("org=a,user=u")),
        ("user=x,user=v,org=a", Some("org=a,user=v")),
        ("ip=203.0.113.255", Some("ip=203.0.113.0/24")),
        ("ip=203.0.113.128/25,org=a", Some("ip=203.0.113.0/24")),
        ("ip=203.0.112.0/23", None),
        ("ip=203.0.114.0", None),
        ("other=203.0.113.1", None),
        ("org=b,ip=2001:db8:0:0::1", Some("ip=2001:db8::/32,org=b")),
        ("org=a,ip=2001:db8::1", None),
        ("ip=10.0.0.1", Some("ip=10.0.0.1")),
    ] {
        assert_eq!(found(asked).as_deref(), block, "{asked}");
    }
    assert!(tables.standings.of("e", &descriptor::parse("ip=10.0.0.1").unwrap()).is_none());

    set("org=a", Some(Block { expires_at: Some(5), reason: None }));
    assert_eq!(found("org=a,user=u").unwrap(), "org=a,user=u", "the one that ends last");
    set("org=a,user=u", None);
    assert_eq!([found("org=a,user=u").unwrap(), found("org=a,user=v").unwrap()], ["org=a", "org=a,user=v"]);
    blocks.iter().chain(&["org=a"]).for_each(|text| set(text, None));
    assert!(tables.standings.is_empty());
    assert!(Block::target("d", "ip=10.0.0.0/33").unwrap_err().message.contains("at most 32"));
}
