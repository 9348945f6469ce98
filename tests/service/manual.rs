//! The manual's links lead somewhere, and its Python example does what it says.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::http;
use crate::support::weir::{Weir, repository};

fn pages_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|entry| pages_in(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "md").then(|| path.to_owned())),
    }
}

/// The page without its blocks of code.
fn prose_of(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let kept = heading.trim().chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let roots = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "docs", "examples", "charts"];
    let mut broken = Vec::new();
    for page in roots.iter().flat_map(|root| pages_in(&repository(root))) {
        let prose = prose_of(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_heading = || {
                let is_it = |line: &str| line.starts_with('#') && anchor_of(line.trim_matches('#')) == anchor;
                target.is_file() && prose_of(&target).lines().any(is_it)
            };
            if !(target.exists() && (anchor.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn the_python_example_reserves_and_settles() {
    let rules = fs::read_to_string(repository("examples/python/rules.yaml")).unwrap();
    let weir = Weir::setup().rules(&rules).start();
    let run = || {
        let mut python = Command::new("python3");
        python.arg(repository("examples/python/limits.py")).env("WEIR_URL", weir.url("PORT", "/json"));
        let output = python.env("no_proxy", "*").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    // Estimates of 4,000 that were never settled would let only two through.
    assert_eq!([(); 4].map(|()| run()), ["served\n", "served\n", "served\n", "refused\n"]);
    let url = weir.url("WEIR_ADMIN_PORT", "/v1/domains/llm/buckets/team=search");
    let buckets = http::send("GET", &url, &[], "").unwrap().json();
    assert_eq!(buckets["buckets"][0]["used"], 7500);
}
