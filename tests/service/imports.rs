//! No files of `src/` import each other in a circle, and its folders point one way, in the order of the table in
//! `docs/architecture.md`. Code under `#[cfg(test)]` is exempt.
//!
//! A file imports the one that *defines* what it names, whichever `pub use` the name came through.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use regex::Regex;
use tempfile::TempDir;

use crate::support::weir::repository;

/// The segments of a path, such as `["rules", "yaml"]`. The crate's root has none.
type Segments = Vec<String>;
/// For each file, the files that it imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    file: String,
    /// What each `use` brings into scope, by its name there.
    aliases: BTreeMap<String, Segments>,
    /// The paths in its code and in its private `use`s.
    mentions: Vec<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Reads the module at `path`, and those that it declares.
    fn read(&mut self, src: &Path, path: Segments, tokeniser: &Regex) {
        let stem = if path.is_empty() { "lib".to_owned() } else { path.join("/") };
        let files = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
        let file = files.into_iter().find(|file| src.join(file).exists()).expect(&stem);
        let text = fs::read_to_string(src.join(&file)).unwrap();
        let tokens = tokeniser.find_iter(&text).map(|token| token.as_str());
        let tokens: Vec<&str> = tokens.filter(|token| !token.starts_with("//")).collect();

        let mut module = Module { file, ..Module::default() };
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            rest = match rest {
                ["#", "[", "cfg", "(", "test", ")", "]", item @ ..] => after_item(item),
                ["mod", name, ";", rest @ ..] => {
                    self.read(src, [&path[..], &[(*name).to_owned()]].concat(), tokeniser);
                    rest
                }
                ["pub", "use", tree @ ..] | ["pub", "(", _, ")", "use", tree @ ..] => {
                    read_use(tree, Vec::new(), &mut |name, path| drop(module.aliases.insert(name, path)))
                }
                ["use", tree @ ..] if tree[0] != "<" => read_use(tree, Vec::new(), &mut |name, path| {
                    module.mentions.push(path.clone());
                    module.aliases.insert(name, path);
                }),
                // A field or a method is no path.
                [".", _, rest @ ..] if rest.first() != Some(&"::") => rest,
                _ => {
                    let (mention, rest) = read_path(rest, Vec::new());
                    module.mentions.push(mention);
                    rest
                }
            };
        }
        self.0.insert(path, module);
    }

    /// The module that `path` names or that defines it, as seen from `from`, and whether `path` names a module.
    fn resolve(&self, from: &Segments, path: &[String]) -> (Segments, bool) {
        let [first, rest @ ..] = path else { return (from.clone(), true) };
        let child = [&from[..], std::slice::from_ref(first)].concat();
        let is_child = self.0.contains_key(&child);
        // Unless `x` is a module here, `use x` and `use x::x` name a macro or another crate, and lead nowhere.
        let alias = self.0[from].aliases.get(first).filter(|target| is_child || target[0] != *first);
        let next = match first.as_str() {
            "crate" => Vec::new(),
            "self" => from.clone(),
            "super" => from[..from.len() - 1].to_vec(),
            _ if is_child && (alias.is_none() || !rest.is_empty()) => child,
            _ => match alias.map(|target| self.resolve(from, target)) {
                Some((module, true)) => module,
                Some(item) => return item,
                None => return (from.clone(), false),
            },
        };
        self.resolve(&next, rest)
    }
}

/// The tokens after an item, a field or a statement.
fn after_item<'t>(tokens: &'t [&'t str]) -> &'t [&'t str] {
    let mut depth = 0;
    let is_last = |token: &&str| {
        depth += i32::from(["{", "(", "["].contains(token)) - i32::from(["}", ")", "]"].contains(token));
        depth <= 0 && [";", "}"].contains(token)
    };
    &tokens[tokens.iter().position(is_last).unwrap() + 1..]
}

/// Appends the segments of `a::b::c` to `path`, and gives the tokens after them.
fn read_path<'t>(mut tokens: &'t [&'t str], mut path: Segments) -> (Segments, &'t [&'t str]) {
    while let [segment, "::", rest @ ..] = tokens {
        path.push((*segment).to_owned());
        tokens = rest;
    }
    path.push(tokens[0].to_owned());
    (path, &tokens[1..])
}

/// Passes each name that a tree such as `a::{b, c::d as e}` brings into scope to `found`, with its path.
fn read_use<'t>(
    tokens: &'t [&'t str],
    prefix: Segments,
    found: &mut impl FnMut(String, Segments),
) -> &'t [&'t str] {
    let (mut path, mut rest) = read_path(tokens, prefix);
    if path.pop_if(|last| last == "{").is_some() {
        loop {
            rest = match rest {
                ["}", rest @ ..] => return rest,
                [",", rest @ ..] => rest,
                _ => read_use(rest, path.clone(), found),
            };
        }
    }
    path.pop_if(|last| last == "self");
    let (name, rest) = match rest {
        ["as", name, rest @ ..] => ((*name).to_owned(), rest),
        _ => (path.last().unwrap().clone(), rest),
    };
    found(name, path);
    rest
}

fn imports(src: &Path) -> Graph {
    let raw_strings = r###"b?r##".*?"##|b?r#".*?"#|b?r"[^"]*""###;
    let others = r#"//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'|\w+|::|\.\.=?|\S"#;
    let mut all = Crate::default();
    all.read(src, Vec::new(), &Regex::new(&format!("(?s){raw_strings}|{others}")).unwrap());
    let imports_of = |(path, module): (&Segments, &Module)| {
        // A bare name of a module may as well be a variable's. What is used of the module has a mention of its own.
        let items = module.mentions.iter().map(|mention| all.resolve(path, mention));
        let others = items.filter(|(home, is_module)| !is_module && home != path);
        (module.file.clone(), others.map(|(home, _)| all.0[&home].file.clone()).collect())
    };
    all.0.iter().map(imports_of).collect()
}

/// The shortest circle through each file that is on one.
fn circles(graph: &Graph) -> BTreeSet<String> {
    let circle_through = |start| {
        let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut way) = ways.pop_front() {
            let imported = &graph[*way.last().unwrap()];
            if imported.contains(start) {
                let first = way.iter().enumerate().min_by_key(|(_, file)| **file).unwrap().0;
                way.rotate_left(first);
                return Some(way.join(" -> "));
            }
            let new = imported.iter().map(String::as_str).filter(|file| seen.insert(*file));
            ways.extend(new.map(|file| [&way[..], &[file]].concat()));
        }
        None
    };
    graph.keys().map(String::as_str).filter_map(circle_through).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = circles(&imports(&repository("src")));
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_folder_uses_only_those_above_it_in_the_architecture_s_table() {
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let table = page.split_once("| Folder |").unwrap().1.split("\n\n").next().unwrap();
    let row_of = |file: &str| {
        let top = format!("`{}`", file.split_inclusive('/').next().unwrap());
        let row = table.lines().skip(1).position(|row| row.split('|').nth(1).unwrap().contains(&top));
        row.unwrap_or_else(|| panic!("the table has no row for {top}"))
    };
    let mut upward = Vec::new();
    for (file, imported) in imports(&repository("src")).iter().filter(|(file, _)| *file != "lib.rs") {
        let row = row_of(file);
        upward.extend(imported.iter().filter(|it| row_of(it) > row).map(|it| format!("{file} -> {it}")));
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn a_circle_is_found_through_re_exports_and_not_in_tests_or_text() {
    let src = TempDir::new().unwrap();
    fs::create_dir(src.path().join("a")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a/mod.rs", "mod inner; pub use self::inner::{A as Renamed};"),
        ("a/inner.rs", "use crate::{b::{self}, c::C}; pub struct A(b::B, C);"),
        ("b.rs", "pub struct B; fn f() { super::a::Renamed::new(); }"),
        (
            "c.rs",
            "#[cfg(test)] use crate::b::B; pub struct C; const T: &str = \"crate::b::B\"; // crate::b::B",
        ),
    ] {
        fs::write(src.path().join(file), text).unwrap();
    }
    assert_eq!(Vec::from_iter(circles(&imports(src.path()))), ["a/inner.rs -> b.rs"]);
}
