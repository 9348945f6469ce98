//! `weir clients`, `weir boosts` and `weir blocks`, and what the other commands say of plans.

use tempfile::TempDir;

use super::setup;
use crate::support::weir::{Weir, command};

/// What the command printed on both streams. The arguments are separated by `|`.
#[track_caller]
fn run(weir: &Weir, line: &str) -> String {
    let mut command = command();
    let output =
        command.env("WEIR_ADMIN_PORT", weir.port("WEIR_ADMIN_PORT").to_string()).args(line.split('|'));
    let output = output.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{line}: {text}");
    text
}

#[test]
fn they_do_all_that_the_api_does() {
    let folder = TempDir::new().unwrap();
    let [state, csv] = ["state", "clients.csv"].map(|name| folder.path().join(name).display().to_string());
    let weir = setup().args(&["--state-file", &state]).start();
    let run = |line: &str| run(&weir, line);

    assert_eq!(run("clients|set|a/b|--billing-day|17"), "a/b: billing day 17\n");
    assert_eq!(run("clients|set|a/b|--plan|pro|--reason|paid"), "a/b: plan pro, billing day 17\n");
    assert_eq!(run("boosts|set|a/b|monthly=70|--reason|launch"), "a/b: monthly 70, because: launch\n");
    assert!(weir.client().admits("saas", &["org=a/b"]));
    assert!(run("blocks|set|a/b|--expires-in|1h").starts_with("a/b: blocked, until 2"));
    let shown = run("limits|show|a/b");
    for part in [
        "\norg=a/b: blocked, until 2",
        "\nPlan: pro, assigned\nBilling day: 17\nBoost: monthly 70, because: launch\n",
        "\nNAME     LIMIT                  ALGORITHM     LEFT      USED  FRESH IN  FROM\n",
        "\nmonthly  70 requests per month  fixed_window  69 of 70  1     ",
    ] {
        assert!(shown.contains(part) && shown.ends_with("  boost\n"), "{shown}");
    }
    assert_eq!(
        run("boosts|list"),
        "DOMAIN  CLIENT  AMOUNTS     REASON\nsaas    a/b     monthly 70  launch\n"
    );
    assert_eq!([run("blocks|delete|a/b"), run("boosts|delete|a/b")], ["", ""]);
    run("blocks|set|-d|saas|--descriptor|org=10.1.2.3/8");
    assert_eq!(
        run("blocks|list|--json"),
        "{\"blocks\":[{\"domain\":\"saas\",\"descriptor\":\"org=10.0.0.0/8\"}]}\n"
    );

    std::fs::write(
        &csv,
        "\u{feff}Org;Tier;Status\r\na/b;Enterprise;active\r\nnew;gold;trial\r\nold;pro;ended\r\n",
    )
    .unwrap();
    let import =
        format!("clients|import|{csv}|--plan-column|tier|--force|--where|status=active|--where|status=trial");
    let tried = run(&format!("{import}|--dry-run"));
    assert!(tried.contains("a/b   plan pro, billing day 17  plan enterprise, billing day 17\n"), "{tried}");
    assert!(tried.contains("2 would change") && tried.contains("warning: the rules do not have"), "{tried}");
    assert!(run(&import).starts_with("Imported 2 and deleted 0; 2 changed. Skipped 1.\n"));
    assert_eq!(
        run("clients|list"),
        "DOMAIN  CLIENT  PLAN                     BILLING DAY\n\
         saas    a/b     enterprise               17\n\
         saas    new     gold (not in the rules)\n"
    );
    assert_eq!(run("clients|set|new|--no-plan"), "new: no assignment\n");
    assert_eq!(run("clients|list|--contains|new"), "There are no assignments.\n");

    let explain = format!("explain|--config|{}", weir.rules_folder().display());
    let explained = run(&format!("{explain}|org=a,plan=pro|org=a,plan=gold"));
    for part in ["monthly: 50 requests per month", "from the plan pro", "no plan \"gold\"", "from the rule"] {
        assert!(explained.contains(part), "{explained}");
    }
    assert!(
        run(&format!("{explain}|--plan|enterprise|org=a,plan=pro")).contains("unlimited requests per month")
    );
}

#[test]
fn no_text_of_a_user_s_reaches_the_terminal_raw() {
    let (weir, folder) = (setup().start(), TempDir::new().unwrap());
    let csv = folder.path().join("clients.csv").display().to_string();
    std::fs::write(&csv, "client,plan,\u{1b}[2JStatus\na,pro,\u{1b}]0;x\n").unwrap();
    run(&weir, "blocks|set|a\u{202e}b\u{2028}|--reason|\u{1b}[2J\u{9b}x");
    for line in [
        "blocks|list",
        "blocks|list|--json",
        "limits|export",
        "audit",
        "limits|get|\u{1b}[2J",
        "\u{9b}2J\u{202e}",
        &format!("clients|import|{csv}"),
    ] {
        let port = weir.port("WEIR_ADMIN_PORT").to_string();
        let output = command().env("WEIR_ADMIN_PORT", port).args(line.split('|')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{2028}']), "{line:?}: {text:?}");
        assert!(
            text.contains("\\u") || text.contains("\\x1b") || text.contains("unknown"),
            "{line:?}: {text:?}"
        );
    }
    let backup: serde_json::Value = serde_json::from_str(&run(&weir, "limits|export")).unwrap();
    assert_eq!(backup["blocks"][0]["descriptor"], "org=a\u{202e}b\u{2028}");
}
