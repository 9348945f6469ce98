//! Real replies of every operation fit `/openapi.json`, and together they show all that it describes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::grpc::{RateLimitRequest, request};
use crate::support::process::{wait_for, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const RULES: &str = "domain: test
client_key: user
plan_key: plan
plans: { pro: { steady: { requests_per_unit: 900, burst: 1000 }, monthly: unlimited } }
limits: [{ name: admin, when: { path: /admin }, unit: day, requests_per_unit: 9 }]
descriptors:
  - key: user
    rate_limits:
      - { name: steady, algorithm: token_bucket, unit: day, requests_per_unit: 50, burst: 60, lease: 2 }
      - { name: monthly, unit: month, calendar: true, requests_per_unit: 90, metered: true, warn_at: 0.5,
          credits: true, overage: 5 }
  - key: login
    rate_limit: { name: tries, unit: day, requests_per_unit: 1, penalty: { for: 1h }, replaces: [{ name: steady }] }
  - key: model
    rate_limit: { name: tokens, unit: day, requests_per_unit: 900, counts: tokens, reserve: 5, report_timeout: 1m }
  - key: export
    rate_limit: { unit: day, requests_per_unit: 900, cost: 5 }
  - key: job
    rate_limit: { algorithm: concurrency, max_in_flight: 2, holder_key: id }
  - key: backend
    value: shop
    rate_limit:
      name: pool
      algorithm: sliding_window
      unit: second
      requests_per_unit: 9000
      fair_by: user
      priority_key: priority
      priorities: [high, low]
      adapt: { target: 250, min: 1 }
";

/// Holds values to the description's schemas. An object may have only the fields that its schema declares.
struct Checker {
    description: Value,
    /// The operations that have succeeded, and as `Schema.field` the fields that have held something.
    seen: BTreeSet<String>,
}

impl Checker {
    fn check(&mut self, schema: &Value, name: &str, value: &Value) -> Result<(), String> {
        let declared = self.fits(schema, name, value)?;
        let mut fields = value.as_object().into_iter().flat_map(|object| object.keys());
        match fields.find(|field| !declared.contains(field)) {
            Some(field) => Err(format!("`{field}` is not declared")),
            None => Ok(()),
        }
    }

    /// The result has those of the value's fields that the schema and its parts declare.
    fn fits(&mut self, schema: &Value, name: &str, value: &Value) -> Result<Vec<String>, String> {
        let mut declared = Vec::new();
        for (keyword, argument) in schema.as_object().unwrap() {
            let mut items = argument.as_array().into_iter().flatten();
            let holds = match keyword.as_str() {
                "$ref" => {
                    let pointer = &argument.as_str().unwrap()[1..];
                    let target = self.description.pointer(pointer).expect(pointer).clone();
                    declared.extend(self.fits(&target, pointer.rsplit('/').next().unwrap(), value)?);
                    true
                }
                "allOf" => {
                    for part in items {
                        declared.extend(self.fits(part, name, value)?);
                    }
                    true
                }
                "oneOf" | "anyOf" => {
                    let (fitting, others): (Vec<_>, Vec<_>) =
                        items.map(|part| self.fits(part, name, value)).partition(Result::is_ok);
                    if fitting.is_empty() {
                        return Err(format!("no alternative fits: {others:?}"));
                    }
                    declared.extend(fitting.iter().flatten().flatten().cloned());
                    fitting.len() == 1 || keyword == "anyOf"
                }
                "properties" | "additionalProperties" => {
                    for (field, inner) in value.as_object().into_iter().flatten() {
                        let schema = if keyword == "properties" { &argument[field] } else { argument };
                        if schema.is_object() {
                            self.check(schema, name, inner).map_err(|error| format!("{field}: {error}"))?;
                            declared.push(field.clone());
                            let is_empty = [json!(null), json!([]), json!({})].contains(inner);
                            self.seen.extend((!is_empty).then(|| format!("{name}.{field}")));
                        }
                    }
                    true
                }
                "items" => {
                    for item in value.as_array().into_iter().flatten() {
                        self.check(argument, name, item)?;
                    }
                    true
                }
                "type" => items.chain([argument]).any(|it| it.as_str().is_some_and(|it| has_type(value, it))),
                "required" => !value.is_object() || items.all(|it| value.get(it.as_str().unwrap()).is_some()),
                "enum" => items.any(|it| it == value),
                "const" => argument == value,
                "minimum" => value.as_f64().is_none_or(|number| Some(number) >= argument.as_f64()),
                "maximum" => value.as_f64().is_none_or(|number| Some(number) <= argument.as_f64()),
                "format" if argument == "date-time" => {
                    value.as_str().is_none_or(|text| text.parse::<jiff::Timestamp>().is_ok())
                }
                "writeOnly" => false,
                // These do not bear on types or nesting.
                "description" | "default" | "readOnly" | "format" | "propertyNames" | "pattern" => true,
                other if other.starts_with("min") || other.starts_with("max") => true,
                other => panic!("the checker does not know `{other}`"),
            };
            if !holds {
                return Err(format!("{value} fails `{keyword}`: {argument}"));
            }
        }
        // A schema that names no fields and has no parts leaves them open.
        if ["properties", "$ref", "allOf", "oneOf", "anyOf"]
            .iter()
            .all(|keyword| schema.get(keyword).is_none())
        {
            declared.extend(value.as_object().into_iter().flat_map(|object| object.keys().cloned()));
        }
        Ok(declared)
    }

    /// Calls the operation with this id, and checks the reply. `values` fill the parameters of its path, in order.
    #[track_caller]
    fn call(&mut self, weir: &Weir, id: &str, values: &[&str], query: &str, body: &str) -> Value {
        let (path, method, operation) =
            operations(&self.description).find(|(.., it)| it["operationId"] == id).expect(id);
        let mut values = values.iter();
        let path =
            path.split('/').map(|part| if part.starts_with('{') { *values.next().unwrap() } else { part });
        let path = format!("{}?{query}", Vec::from_iter(path).join("/"));
        let answer = weir.admin(&method.to_uppercase(), &path, body);
        let mut response = &operation["responses"][answer.status.to_string()];
        if answer.status >= 400 {
            response = self
                .description
                .pointer(&operation["responses"]["default"]["$ref"].as_str().unwrap()[1..])
                .unwrap();
        } else {
            self.seen.insert(id.to_owned());
        }
        let Some(content_type) = answer.header("content-type") else {
            assert!(response.is_object() && response.get("content").is_none(), "{id}: {answer:?}");
            return Value::Null;
        };
        let schema = response["content"][content_type.split(';').next().unwrap()]["schema"].clone();
        assert!(schema.is_object(), "{id} does not describe {answer:?}");
        let value = if content_type.contains("json") { answer.json() } else { answer.body.into() };
        if let Err(error) = self.check(&schema, "", &value) {
            panic!("{id}: {error}, in {value}");
        }
        value
    }

    /// The operations and the fields of replies that nothing has exercised.
    fn unseen(&self) -> Vec<String> {
        let mut all = Vec::from_iter(
            operations(&self.description).map(|(.., it)| it["operationId"].as_str().unwrap().to_owned()),
        );
        for (name, schema) in self.description["components"]["schemas"].as_object().unwrap() {
            let parts = ["allOf", "oneOf"].iter().flat_map(|keyword| schema[keyword].as_array()).flatten();
            let fields = parts.chain([schema]).flat_map(|part| part["properties"].as_object()).flatten();
            let of_replies =
                fields.filter(|(field, schema)| *field != "expires_in" && schema["writeOnly"] != true);
            all.extend(of_replies.map(|(field, _)| format!("{name}.{field}")));
        }
        all.retain(|it| !self.seen.contains(it));
        all
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && !number.is_f64()),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

/// The path, the method and the description of each operation.
pub fn operations(description: &Value) -> impl Iterator<Item = (String, String, Value)> {
    description["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().iter().map(|(method, it)| (path.clone(), method.clone(), it.clone()))
    })
}

fn is_filled(list: &Value) -> bool {
    list.as_array().is_some_and(|items| !items.is_empty())
}

/// Sets a value of each kind, by each route, and reads it in every way.
fn set_values(checker: &mut Checker, weir: &Weir) {
    let limits = r#"{"rate_limits": [{"unit": "day", "requests_per_unit": 9}], "shadow_mode": false}"#;
    for (id, values, body) in [
        ("ClientOverride", &["bob"][..], r#"{"rate": 0.5, "expires_in": "1h", "reason": "a trial"}"#),
        ("ClientOverride", &["cat"], r#"{"rate_limit": {"unit": "day", "requests_per_unit": 1}}"#),
        ("Override", &["test", "user=dan"], limits),
        ("Override", &["test", "user=dan"], r#"{"rate": 9, "replace_all": true, "expires_in": "1h"}"#),
        ("Assignment", &["ann"], r#"{"plan": "pro", "billing_day": 17}"#),
        ("Assignment", &["bob"], r#"{"plan": "gold", "force": true}"#),
        ("Boost", &["ann"], r#"{"limits": {"steady": 7}, "expires_in": 600, "reason": "a launch"}"#),
        ("Boost", &["bob"], r#"{"limits": {"steady": {"burst": 7}}}"#),
        ("ClientBlock", &["bob"], r#"{"expires_in": "1h", "reason": "abuse"}"#),
        ("Block", &["test", "ip=10.0.0.0%2F8"], "{}"),
        ("ClientExemption", &["fay"], r#"{"reason": "a partner"}"#),
        ("List", &["probes"], r#"{"effect": "exempt", "key": "job", "ranges": ["::2"]}"#),
        ("Exemption", &["test", "ip=10.1.0.0%2F16"], "{}"),
        (
            "List",
            &["drop"],
            r#"{"effect": "block", "key": "job", "ranges": ["::1"], "expires_in": 600, "reason": "bots"}"#,
        ),
    ] {
        let shown = checker.call(weir, &format!("put{id}"), values, "", body);
        assert_eq!(checker.call(weir, &format!("get{id}"), values, "", ""), shown);
    }
    checker.call(weir, "patchAssignment", &["ann"], "", r#"{"billing_day": 17}"#);
    for id in ["listOverrides", "listClients", "listBoosts", "listBlocks", "listExemptions", "listLists"] {
        checker.call(weir, id, &[], "limit=1", "");
    }
    checker.call(weir, "pinPool", &["test", "backend=shop"], "", r#"{"amount": 5, "expires_in": "1h"}"#);
    checker.call(weir, "putShadow", &["test", "tokens"], "", r#"{"reason": "an incident"}"#);
    checker.call(weir, "putShadow", &["test", "test.export"], "", "{}");
    checker.call(weir, "listShadows", &[], "limit=1", "");
    checker.call(weir, "status", &[], "", "");
    checker.call(weir, "addCredits", &["eve"], "", r#"{"amount": 500, "id": "invoice-1", "reason": "paid"}"#);
    weir.client().send(RateLimitRequest { hits_addend: 45, ..request("test", &["user=eve"]) }).unwrap();
    checker.call(weir, "putBoost", &["eve"], "", r#"{"limits": {"monthly": 0}}"#);
    weir.client().call("test", &["user=eve"]);
    assert_eq!(checker.call(weir, "getCredits", &["eve"], "", "")["balance"], 499);
    let backup = checker.call(weir, "exportOverrides", &[], "", "").to_string();
    checker.call(weir, "importOverrides", &[], "", &backup);
    checker.call(weir, "importOverrides", &[], "dry_run=true", &backup.replace("abuse", "spam"));
    let former = r#"{"domain": "test", "descriptor": "client=gil,limit=former,id=1", "amount": 5}"#;
    checker.call(weir, "importOverrides", &[], "", &format!(r#"{{"format": 1, "grants": [{former}]}}"#));
    checker.call(weir, "moveCredits", &["test"], "", r#"{"from": "former", "to": "monthly"}"#);
    checker.call(weir, "importClients", &[], "force=true", "client,plan\neve,gold\n");
}

/// Sends calls until each report has something to show.
fn read_reports(checker: &mut Checker, weir: &Weir) {
    let client = weir.client();
    let traffic = || {
        for descriptor in
            ["user=ann", "user=cat", "login=ann", "usr=ann", "backend=shop,user=ann,priority=low"]
        {
            client.call("test", &[descriptor]);
        }
        client.call("tset", &["user=ann"]);
        drop(client.send(RateLimitRequest { descriptors: Vec::new(), ..request("test", &[]) }));
    };
    for (id, query, list) in [
        ("topRefused", "", "rules"),
        ("topAdmitted", "", "rules"),
        ("listUnmatched", "", "unmatched"),
        ("listPenalties", "", "penalties"),
        ("listUsage", "with_quotas=true", "usage"),
        ("history", "rule=test.user", "admitted"),
        ("historyOfRefused", "", "clients"),
        ("search", "contains=AN", "matches"),
        ("listRules", "", "rules"),
        ("listDomains", "", "domains"),
        ("listPools", "", "pools"),
    ] {
        wait_until(id, || {
            traffic();
            is_filled(&checker.call(weir, id, &[], query, "")[list])
        });
    }
    wait_until("activity is recorded", || {
        traffic();
        client.call("test", &["user=cat,team=a", "login=ann"]);
        client.call("test", &["user=cat"]);
        let activity = checker.call(weir, "activity", &["test", "user=cat"], "since=5m", "");
        is_filled(&activity["refusals"]) && is_filled(&activity["nested"])
    });
    let after = format!("after={}", checker.call(weir, "tail", &[], "", "")["next"].as_str().unwrap());
    wait_until("calls are sampled", || {
        traffic();
        checker.call(weir, "tail", &[], &after, "");
        ["SampledCall.error", "CallDescriptor.remaining"].iter().all(|field| checker.seen.contains(*field))
    });
    checker.call(weir, "listUsage", &[], "format=csv", "");
    checker.call(weir, "whoami", &[], "", "");
    checker.call(weir, "listXdsRules", &[], "", "");
    checker.call(weir, "getPools", &["test", "backend=shop"], "", "");
    for client in ["ann", "bob", "cat", "fay"] {
        checker.call(weir, "inspectClientBuckets", &[client], "", "");
    }
    for descriptor in
        ["login=ann", "job=a,id=1", "job=::1", "usr=ann", "backend=shop,user=ann", "user=eve,plan=pro"]
    {
        checker.call(weir, "inspectBuckets", &["test", descriptor], "", "");
    }
}

fn undo_everything(checker: &mut Checker, weir: &Weir) {
    let penalty = checker.call(weir, "listPenalties", &[], "", "")["penalties"][0]["id"].take();
    for (id, values) in [
        ("liftPenalty", &[penalty.as_str().unwrap()][..]),
        ("unpinPool", &["test", "backend=shop"]),
        ("deleteShadow", &["test", "tokens"]),
        ("resetClientBuckets", &["ann"]),
        ("resetBuckets", &["test", "login=ann"]),
        ("deleteClientOverride", &["bob"]),
        ("deleteOverride", &["test", "user=dan"]),
        ("deleteAssignment", &["ann"]),
        ("deleteBoost", &["ann"]),
        ("deleteClientBlock", &["bob"]),
        ("deleteClientExemption", &["fay"]),
        ("deleteExemption", &["test", "ip=10.1.0.0%2F16"]),
        ("deleteList", &["drop"]),
        ("deleteBlock", &["test", "ip=10.0.0.0%2F8"]),
    ] {
        checker.call(weir, id, values, "reason=done", "");
    }
    assert_eq!(checker.call(weir, "listChanges", &[], "limit=0", "")["field"], "limit");
}

#[test]
fn every_operation_answers_as_described() {
    let mut redis = Redis::start();
    let weir = Weir::setup().rules(RULES).redis(&redis).patient().start();
    let mut checker = Checker { description: weir.report("/openapi.json"), seen: BTreeSet::new() };
    set_values(&mut checker, &weir);
    read_reports(&mut checker, &weir);
    undo_everything(&mut checker, &weir);

    weir.write_rules(&RULES.replace("requests_per_unit: 50", "requests_per_unit: 51"));
    wait_for("the reload is in the audit log", || {
        let page = checker.call(&weir, "listChanges", &[], "limit=15", "");
        is_filled(&page["entries"][0]["limits"]).then_some(())
    });
    weir.write_rules("domain: test\ndescriptorz: []");
    wait_until("the reload fails", || {
        checker.call(&weir, "status", &[], "scope=fleet", "");
        checker.call(&weir, "listNodes", &[], "", "")["nodes"][0]["rules"]["error"].is_string()
    });

    redis.call(&["FLUSHALL"]);
    wait_until("the loss is a gap", || is_filled(&checker.call(&weir, "listUsage", &[], "", "")["gaps"]));

    redis.kill();
    wait_until("the outage shows", || {
        checker.call(&weir, "inspectClientBuckets", &["eve"], "", "");
        checker.call(&weir, "listPools", &[], "", "");
        checker.call(&weir, "listNodes", &[], "", "");
        let status = checker.call(&weir, "status", &[], "", "");
        status["store"]["shards"][0]["problem"].is_string() && status["blocks"]["problem"].is_string()
    });
    checker.call(&weir, "listNodes", &[], "", "");

    // These need a token, xDS, a second page of usage, and a backend's reports. Each is one text or number.
    let out_of_reach = [
        "Identity.name",
        "Identity.domains",
        "Recorded.by",
        "Usage.next",
        "Adaptation.signal",
        "Move.signal",
        "XdsRules.documents",
    ];
    let mut unseen = checker.unseen();
    unseen.retain(|it| !out_of_reach.contains(&it.as_str()));
    assert_eq!(unseen, [""; 0]);
}

#[test]
fn a_reply_that_differs_in_a_type_or_a_field_does_not_fit() {
    let weir = Weir::start(RULES);
    let mut checker = Checker { description: weir.report("/openapi.json"), seen: BTreeSet::new() };
    let (reply, schema) = (weir.report("/v1/nodes"), json!({ "$ref": "#/components/schemas/NodesReport" }));
    assert_eq!(checker.check(&schema, "", &reply), Ok(()));
    for (old, new) in [
        (r#""busy_percent":"#, r#""idle":1,"busy_percent":"#),
        (r#""scope":"#, r#""extra":1,"scope":"#),
        (r#""failed":0"#, r#""failed":0.5"#),
        (r#""healthy":true,"#, ""),
        (r#""started_at":""#, r#""started_at":"at "#),
        (r#""warnings":[]"#, r#""warnings":[1]"#),
    ] {
        let changed = reply.to_string().replace(old, new).parse().unwrap();
        assert!(checker.check(&schema, "", &changed).is_err(), "{new}");
    }
}

#[test]
fn each_operation_has_a_summary_and_declares_the_parameters_of_its_path() {
    let description = Weir::start(RULES).report("/openapi.json");
    let mut ids = BTreeSet::new();
    for (path, _, operation) in operations(&description) {
        assert!(operation["summary"].as_str().is_some_and(|text| !text.is_empty()), "{path}");
        assert!(ids.insert(operation["operationId"].to_string()), "{path}");
        let parameters = operation["parameters"].as_array().into_iter().flatten();
        let declared = parameters
            .filter(|it| it["in"] == "path")
            .map(|it| format!("{{{}}}", it["name"].as_str().unwrap()));
        assert!(declared.eq(path.split('/').filter(|part| part.starts_with('{'))), "{path}");
    }
    for reference in description.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
}
