//! The direction of imports, between crates and between the top-level modules of each crate.

use std::{
    collections::HashMap,
    fs,
    iter::Peekable,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree, token_stream::IntoIter};

/// The maximum number of files directly in a crate's `src` directory.
const MAX_TOP_LEVEL_FILES: usize = 12;

/// The workspace crates that each of these crates may depend on.
const CRATE_DEPENDENCIES: &[(&str, &str)] = &[
    ("fuzz", ""),
    ("core", "fuzz"),
    ("sales", "core"),
    ("config", "core sales fuzz"),
    ("store", "core sales"),
    ("engine", "core sales config store"),
    ("server", "core sales config engine"),
    ("sandbox", ""),
    ("sluis", "core sales config store engine server sandbox fuzz"),
];

/// The top-level modules of these crates. A module may import only the modules before it, and the
/// items that the crate root defines.
const MODULE_ORDER: &[(&str, &str)] = &[
    (
        "core",
        "value template http contract classify limits action machine sources reconcile review",
    ),
    (
        "sales",
        "amount hash order mapping segment state segmentation confirmation plan document reconcile setup tests",
    ),
    ("config", "toml sales engine validate sections schema"),
    ("store", "error db auth queue intake limits review sources reconcile sales reports"),
    (
        "engine",
        "spreadsheet client runtime dispatch sales sources reconcile status maintenance admin",
    ),
    ("server", "error middleware metrics api console"),
    ("sandbox", "call fault limiter objects providers server"),
    ("sluis", "error output arguments database session import daemon commands cli"),
];

/// The segments of a path, starting below the crate root.
type ModulePath = Vec<String>;
type Tokens = Peekable<IntoIter>;

fn get_crates_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn list_entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn get_file_stem(path: &Path) -> String {
    path.file_stem().unwrap().to_str().unwrap().into()
}

fn is_rust_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "rs")
}

/// Returns each Rust file under `directory`, which contains `module`, with the file's module path.
fn list_modules(directory: &Path, module: &[String]) -> Vec<(PathBuf, ModulePath)> {
    let mut modules = Vec::new();
    for path in list_entries(directory) {
        let child = [module, &[get_file_stem(&path)]].concat();
        if path.is_dir() {
            modules.extend(list_modules(&path, &child));
        } else if is_rust_file(&path) {
            let is_parent = matches!(get_file_stem(&path).as_str(), "mod" | "lib" | "main");
            modules.push((path, if is_parent { module.to_vec() } else { child }));
        }
    }
    modules
}

/// Returns the absolute form of each `crate::`, `super::` and `self::` path in `stream`, which is
/// the content of `module`.
fn collect_paths(stream: TokenStream, module: &[String]) -> Vec<ModulePath> {
    let mut paths = Vec::new();
    let mut tokens = stream.into_iter().peekable();
    while let Some(token) = tokens.peek() {
        if matches!(token, TokenTree::Ident(name) if name == "crate" || name == "super" || name == "self")
        {
            paths.extend(parse_path_tree(&mut tokens, module.to_vec()));
            continue;
        }
        match tokens.next().unwrap() {
            TokenTree::Group(group) => paths.extend(collect_paths(group.stream(), module)),
            TokenTree::Ident(keyword) if keyword == "mod" => {
                if let (Some(name), Some(TokenTree::Group(body))) = (tokens.next(), tokens.next()) {
                    let child = [module, &[name.to_string()]].concat();
                    paths.extend(collect_paths(body.stream(), &child));
                }
            }
            _ => {}
        }
    }
    paths
}

/// Parses a path such as `a::{b, c::d}`, and returns each of its leaves resolved against `prefix`.
fn parse_path_tree(tokens: &mut Tokens, mut prefix: ModulePath) -> Vec<ModulePath> {
    let is_punct = |token: &TokenTree, expected| matches!(token, TokenTree::Punct(punct) if punct.as_char() == expected);
    match tokens.next() {
        Some(TokenTree::Ident(name)) => match name.to_string().as_str() {
            "crate" => prefix.clear(),
            "super" => _ = prefix.pop(),
            "self" => {}
            name => prefix.push(name.into()),
        },
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
            let mut items = group.stream().into_iter().peekable();
            let mut paths = Vec::new();
            while items.peek().is_some() {
                paths.extend(parse_path_tree(&mut items, prefix.clone()));
                items.find(|token| is_punct(token, ','));
            }
            return paths;
        }
        _ => return vec![prefix],
    }
    let has_separator = (0..2).all(|_| tokens.next_if(|token| is_punct(token, ':')).is_some());
    if has_separator { parse_path_tree(tokens, prefix) } else { vec![prefix] }
}

/// Returns a message for each module or import of `sources` that violates `order`.
fn find_order_violations(order: &str, sources: &[(ModulePath, String)]) -> Vec<String> {
    let get_index = |name: &str| order.split(' ').position(|candidate| candidate == name);
    let parse_paths = |module, text: &str| collect_paths(text.parse().unwrap(), module);
    // An item that the crate root imports belongs to the module that defines it.
    let defining_modules: HashMap<_, _> = (sources.iter())
        .filter(|(module, _)| module.is_empty())
        .flat_map(|(module, text)| parse_paths(module, text))
        .filter_map(|path| Some((path.last()?.clone(), get_index(path.first()?)?)))
        .collect();

    let mut violations = Vec::new();
    for (module, text) in sources.iter().filter(|(module, _)| !module.is_empty()) {
        let name = module.join("::");
        let Some(index) = get_index(&module[0]) else {
            violations.push(format!("{name} is not in MODULE_ORDER"));
            continue;
        };
        for path in parse_paths(module, text) {
            let imported_index = (path.first())
                .and_then(|first| get_index(first).or(defining_modules.get(first).copied()));
            if imported_index > Some(index) {
                violations.push(format!("{name} imports {}", path.join("::")));
            }
        }
    }
    violations
}

#[test]
fn modules_import_only_preceding_modules() {
    let mut violations = Vec::new();
    for (name, order) in MODULE_ORDER {
        let sources: Vec<_> = list_modules(&get_crates_directory().join(name).join("src"), &[])
            .into_iter()
            .map(|(path, module)| (module, fs::read_to_string(path).unwrap()))
            .collect();
        let messages = find_order_violations(order, &sources);
        violations.extend(messages.iter().map(|message| format!("{name}: {message}")));
    }
    assert!(violations.is_empty(), "imports against MODULE_ORDER:\n{}", violations.join("\n"));
}

#[test]
fn crates_depend_only_on_declared_crates() {
    for (name, allowed) in CRATE_DEPENDENCIES {
        let directory = get_crates_directory().join(name);
        let manifest: toml::Table =
            fs::read_to_string(directory.join("Cargo.toml")).unwrap().parse().unwrap();
        let dependencies = ["dependencies", "dev-dependencies", "build-dependencies"]
            .into_iter()
            .filter_map(|section| manifest.get(section)?.as_table())
            .flat_map(|section| section.keys())
            .filter_map(|package| package.strip_prefix("sluis-"));
        for dependency in dependencies {
            assert!(
                allowed.split(' ').any(|candidate| candidate == dependency),
                "{name} depends on {dependency}, expected only [{allowed}]"
            );
        }
    }
}

#[test]
fn crates_have_few_top_level_files() {
    for directory in list_entries(get_crates_directory()) {
        let entries = list_entries(&directory.join("src"));
        let file_count = entries.iter().filter(|path| is_rust_file(path)).count();
        assert!(
            file_count <= MAX_TOP_LEVEL_FILES,
            "{} has {file_count} top-level files, expected at most {MAX_TOP_LEVEL_FILES}",
            get_file_stem(&directory)
        );
    }
}

#[test]
fn violations_are_found_in_every_path_syntax() {
    let find_violations = |module: &str, text: &str| {
        let sources = [
            (Vec::new(), "pub use self::high::Exported; struct Shared;".into()),
            (module.split("::").map(String::from).collect(), text.into()),
        ];
        find_order_violations("low high", &sources)
    };
    for (module, text, expected) in [
        ("low", "use crate::{low::{A, B as C}, high::Item};", "low imports high::Item"),
        ("low", "use super::high::*;", "low imports high"),
        ("low", "use crate::Exported;", "low imports Exported"),
        ("low", "fn f() { print!(\"{}\", crate::high::f::<u8>()) }", "low imports high::f"),
        ("low", "mod tests { use crate::high::Item; }", "low imports high::Item"),
        ("low::a", "use crate::high::Item;", "low::a imports high::Item"),
        ("other", "", "other is not in MODULE_ORDER"),
    ] {
        assert_eq!(find_violations(module, text), [expected], "{text}");
    }
    for (module, text) in [
        ("high", "use crate::low::Item;"),
        ("low", "use crate::Shared; pub(crate) fn f(self) {}"),
        ("low", "/// [`crate::high`]\nconst A: &str = \"crate::high\";"),
        ("low", "mod tests { use super::high; }"),
    ] {
        assert_eq!(find_violations(module, text), [""; 0], "{text}");
    }
}
