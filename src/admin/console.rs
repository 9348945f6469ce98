//! The files of the console. They hold no data, so they need no token.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

/// The path and the content of each of these files of the folder `console`.
macro_rules! console_files {
    ($($name:literal,)*) => {
        [$((concat!("/console/", $name), include_str!(concat!("console/", $name))),)*]
    };
}

const ASSETS: &[(&str, &str)] = &console_files![
    "core/api.js",
    "core/clock.js",
    "core/descriptor.js",
    "core/dom.js",
    "core/format.js",
    "core/limits.js",
    "core/live.js",
    "core/session.js",
    "core/theme.js",
    "core/view.js",
    "forms/block.js",
    "forms/boost.js",
    "forms/buckets.js",
    "forms/dialog.js",
    "forms/fields.js",
    "forms/limit-editor.js",
    "forms/override.js",
    "forms/pin.js",
    "forms/plan.js",
    "forms/toast.js",
    "icon.svg",
    "main.js",
    "pages/audit.js",
    "pages/client/activity.js",
    "pages/client/limits.js",
    "pages/client/page.js",
    "pages/client/terms.js",
    "pages/clients.js",
    "pages/nodes.js",
    "pages/overview.js",
    "pages/pools.js",
    "pages/rule.js",
    "pages/rules.js",
    "pages/sign-in.js",
    "pages/usage.js",
    "parts/bar.js",
    "parts/changes.js",
    "parts/chart.js",
    "parts/links.js",
    "parts/notices.js",
    "parts/page.js",
    "parts/penalty-table.js",
    "parts/pool-table.js",
    "parts/range.js",
    "parts/rankings.js",
    "parts/rule-table.js",
    "parts/series.js",
    "parts/table.js",
    "parts/traffic.js",
    "style/base.css",
    "style/chart.css",
    "style/forms.css",
    "style/layout.css",
    "style/tables.css",
];

fn files() -> impl Iterator<Item = (&'static str, &'static str)> {
    ASSETS.iter().copied().chain([("/", include_str!("console/index.html"))])
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}

pub fn is_public(path: &str) -> bool {
    files().any(|(public, _)| public == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    files().fold(Router::new(), |routes, (path, content)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, content_type(path))], content)))
    })
}
