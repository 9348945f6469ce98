//! The files of the console. They hold no data, so they need no token.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use include_dir::{Dir, DirEntry, include_dir};

static FOLDER: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/admin/console");
/// The editor of limits takes its fields from the schema of rule files.
const SCHEMA_PATH: &str = "/console/rules.schema.json";
const SCHEMA: &str = include_str!("../../schema/rules.schema.json");

pub fn is_public(path: &str) -> bool {
    ["/", SCHEMA_PATH].contains(&path)
        || path.strip_prefix("/console/").is_some_and(|name| FOLDER.get_file(name).is_some())
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    add_files(Router::new(), &FOLDER)
        .route(SCHEMA_PATH, get(async || ([(CONTENT_TYPE, "application/json")], SCHEMA)))
}

fn add_files<S: Clone + Send + Sync + 'static>(routes: Router<S>, folder: &'static Dir) -> Router<S> {
    folder.entries().iter().fold(routes, |routes, entry| match entry {
        DirEntry::Dir(inner) => add_files(routes, inner),
        DirEntry::File(file) => {
            let name = file.path().to_string_lossy();
            let path = if name == "index.html" { "/".to_owned() } else { format!("/console/{name}") };
            let content_type = content_type(&name);
            routes.route(&path, get(async move || ([(CONTENT_TYPE, content_type)], file.contents())))
        }
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
