use super::*;

fn with_limit(keys: &str) -> String {
    format!("domain: d\nlimits:\n  - {{ unit: day, requests_per_unit: 1, {keys} }}\n")
}

#[test]
fn a_mistake_in_limits_names_its_line_and_its_fix() {
    for (keys, says) in [
        ("per: [a]", "needs a `name`"),
        ("name: 'n*'", "cannot have a `*`"),
        ("name: n, when: {}", "`when` takes keys with their values"),
        ("name: n, unless: ", "`unless` takes keys with their values"),
        ("name: n, when: /login", "`when` takes keys with their values"),
        ("name: n, when: { a: }", "\"a\" in `when` has no single thing to match"),
        ("name: n, when: { a: [] }", "no single thing"),
        ("name: n, when: { a: [[b]] }", "no single thing"),
        ("name: n, when: { a: { regex: '' } }", "no single thing"),
        ("name: n, when: { a: { value: b, regex: c } }", "no single thing"),
        ("name: n, when: { a: { cdir: 10.0.0.0/8 } }", "did you mean `cidr`?"),
        ("name: n, unless: { a: { cidr: 10.0.0/8 } }", "is not an address range"),
        ("name: n, when: { a: { regex: '(' } }", "`regex` cannot be"),
        ("name: n, when: { 'a*': b }", "cannot have a `*`"),
        ("name: n, per: 'org, user'", "several as a list"),
        ("name: n, per: [a, a]", "name it once"),
        ("name: n, per: [a], distinct: a", "name it once"),
        ("name: n, per: [weir_ticket]", "left out of matching"),
        ("name: n, distinct: a, algorithm: token_bucket", "`algorithm` cannot stand beside `distinct`"),
        ("name: n, burst: 4", "`burst` means nothing for fixed_window"),
        ("name: n, pre: [a]", "did you mean `per`?"),
    ] {
        assert_says(&refusal(&with_limit(keys)), &["rules.yaml:3: ", says]);
    }
    let twice = with_limit("name: n") + "  - { name: n, unlimited: true }";
    assert_says(&refusal(&twice), &["rules.yaml:4: the limit at rules.yaml:3 has the name \"n\" too"]);
    assert_says(&refusal(&file_with_limit("per: [a]")), &["it belongs in an item of `limits`"]);
    assert_says(
        &refusal("domain: d\nnormalize: { a: lower }"),
        &["rules.yaml:2", "did you mean `lowercase`?"],
    );
    assert_says(&refusal("domain: d\nnormalize: lowercase"), &["such as `normalize: { user: lowercase }`"]);
}

#[test]
fn a_value_that_normalize_never_gives_gets_a_warning() {
    let normalize = "normalize: { user: lowercase, path: path, ip: address }";
    let warnings = |text: String| load(&(text + normalize)).warnings().listed.clone();
    for (when, fix) in
        [("user: Anna", "anna"), ("path: /a/", "/a"), ("ip: { cidr: '2001:db8::1' }", "2001:db8::/64")]
    {
        let warnings = warnings(with_limit(&format!("name: n, when: {{ {when} }}")));
        assert_says(&warnings[0].to_string(), &["rules.yaml:3", &format!("counted as {fix};")]);
    }
    assert_eq!(warnings(file(&["key: user, value: 'Bot*'"])).len(), 1);
    assert_eq!(
        warnings(with_limit("name: n, when: { path: '*/a/*', ip: { cidr: [10.0.0.1, '2001:db8::/48'] } }")),
        []
    );
}

#[test]
fn explain_says_how_a_request_stands_with_each_condition() {
    let rules = load(&with_limit(
        "name: n, when: { path: /a*, method: [POST, PUT] }, unless: { ip: { cidr: 10.0.0.0/8 } }, per: [org]",
    ));
    let explain = |text| rules.domains()[0].limits.explain(&[entries(text)]).remove(0);
    let missed = explain("path=/ab,method=GET");
    assert_eq!(
        missed.reasons,
        [
            "when: path=/ab matches /a*",
            "when: method=GET does not match POST or PUT",
            "unless: the request has no `ip`",
            "per: the request has no `org`"
        ]
    );
    assert_eq!(missed.descriptor, None);
    assert_eq!(explain("org=o,path=/a,method=PUT").descriptor.unwrap(), "weir_limit=n,org=o");
    assert_eq!(
        rules.rules()[0].conditions.as_deref().unwrap(),
        "when path is /a* and method is POST or PUT, unless ip is 10.0.0.0/8"
    );
}
