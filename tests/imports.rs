//! The shape of the code. Imports point one way: down the layers of docs/architecture.md, and in no circle within a layer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::graphmap::DiGraphMap;
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module's path from the root of its crate.
type Module = Vec<String>;

fn read_modules(folder: &Path, module: &[String], found: &mut BTreeMap<Module, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = [module, &[name.into()]].concat();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let is_parent = ["mod", "lib", "main"].contains(&name);
            let (module, code) =
                (if is_parent { module.into() } else { inner }, std::fs::read_to_string(&path).unwrap());
            // A module that has a `#[path]` is not in the folder.
            for child in code.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')) {
                found.entry([&module[..], &[child.into()]].concat()).or_default();
            }
            found.insert(module, code);
        } else if path.is_dir() && name != "bin" {
            read_modules(&path, &inner, found);
        }
    }
}

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

/// Follows the path or the tree of paths that `tokens` start with, from the module `at`.
fn follow(tokens: &[TokenTree], mut at: Module, paths: &mut Vec<Module>) {
    match tokens.first() {
        Some(TokenTree::Group(group)) => {
            let branches: Vec<_> = group.stream().into_iter().collect();
            let branches = branches.split(|token| is(Some(token), ",")).filter(|branch| !branch.is_empty());
            return branches.for_each(|branch| follow(branch, at.clone(), paths));
        }
        // An exported macro has its name in the root, wherever it is defined.
        _ if at.is_empty() && is(tokens.get(1), "!") => return,
        first if is(first, "crate") => at.clear(),
        first if is(first, "super") => drop(at.pop()),
        first if is(first, "self") => {}
        first => at.extend(first.map(ToString::to_string)),
    }
    if is(tokens.get(1), ":") && is(tokens.get(2), ":") { follow(&tokens[3..], at, paths) } else { paths.push(at) }
}

/// Lists every path in the code of `module`. One that leaves the crate looks like an item of `module` itself.
fn scan(code: TokenStream, module: &Module, paths: &mut Vec<Module>) {
    let tokens: Vec<_> = code.into_iter().collect();
    for (index, token) in tokens.iter().enumerate() {
        let before = |by: usize| tokens.get(index.wrapping_sub(by));
        let is_in_path = (is(before(1), ":") && is(before(2), ":")) || is(before(1), "$");
        match token {
            TokenTree::Group(group) if is(before(2), "mod") => {
                scan(group.stream(), &[&module[..], &[before(1).unwrap().to_string()]].concat(), paths)
            }
            TokenTree::Group(group) if !is_in_path || group.delimiter() != Delimiter::Brace => {
                scan(group.stream(), module, paths)
            }
            TokenTree::Ident(_) if !is_in_path && is(tokens.get(index + 1), ":") && is(tokens.get(index + 2), ":") => {
                follow(&tokens[index..], module.clone(), paths)
            }
            _ => {}
        }
    }
}

/// Each pair of a module and another that it imports from.
fn imports(modules: &BTreeMap<Module, String>) -> BTreeSet<(Module, Module)> {
    let mut imports = BTreeSet::new();
    for (from, code) in modules {
        let mut paths = Vec::new();
        scan(code.parse().unwrap(), from, &mut paths);
        for mut to in paths {
            while !modules.contains_key(&to) {
                to.pop();
            }
            imports.insert((from.clone(), to));
        }
    }
    imports
}

/// An import counts between the two files or folders in which the ways to its two ends part.
fn circles(modules: &BTreeMap<Module, String>) -> Vec<String> {
    let mut edges = Vec::new();
    for (from, to) in imports(modules) {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        edges.push([from, to].map(|end| format!("/{}", end[..end.len().min(shared + 1)].join("/"))));
    }
    let graph: DiGraphMap<&str, ()> = edges.iter().map(|[from, to]| (from.as_str(), to.as_str())).collect();
    let circles = petgraph::algo::tarjan_scc(&graph).into_iter().filter(|circle| circle.len() > 1);
    circles.map(|circle| circle.into_iter().collect::<BTreeSet<_>>()).map(|names| format!("{names:?}")).collect()
}

/// The imports that go up the `layers`, which come lowest first. The crate's root is above them all.
fn upward_imports(modules: &BTreeMap<Module, String>, layers: &[&str]) -> Vec<String> {
    let height = |module: &Module| match module.first() {
        None => layers.len(),
        Some(name) => layers.iter().position(|layer| layer == name).unwrap_or_else(|| panic!("{name} is no layer")),
    };
    let upward = imports(modules).into_iter().filter(|(from, to)| height(to) > height(from));
    upward.map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/"))).collect()
}

fn library_modules() -> BTreeMap<Module, String> {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules
}

/// The layers in the picture of docs/architecture.md, lowest first.
fn documented_layers() -> Vec<&'static str> {
    let (_, rest) = include_str!("../docs/architecture.md").split_once("```text\n").unwrap();
    let (picture, _) = rest.split_once("```").unwrap();
    picture.lines().rev().filter_map(|line| line.strip_prefix("│ ")?.split_whitespace().next()).collect()
}

#[test]
fn every_import_goes_down_the_documented_layers() {
    let modules = library_modules();
    let layers = documented_layers();
    let folders: BTreeSet<_> = modules.keys().filter_map(|module| Some(module.first()?.as_str())).collect();
    assert_eq!(folders, layers.iter().copied().collect());
    assert_eq!(upward_imports(&modules, &layers), [""; 0]);
}

#[test]
fn only_the_faces_the_hook_and_the_process_s_events_read_the_global() {
    const MAY_READ: [&str; 7] = ["api", "ffi", "doctor", "lifecycle", "memory", "offload", "job/fork"];
    let reads_it =
        |code: &str| code.lines().any(|line| !line.trim_start().starts_with("//") && line.contains("PROCESS."));
    let passes_it = |code: &str| code.contains("&PROCESS");
    let modules = library_modules();
    let readers: Vec<_> = modules
        .iter()
        .filter(|(_, code)| reads_it(code) || passes_it(code))
        .map(|(module, _)| module.join("/"))
        .collect();
    assert!(readers.iter().any(|reader| reader == "ffi/rma"), "{readers:?}");
    let strays: Vec<_> = readers.iter().filter(|reader| !MAY_READ.iter().any(|may| reader.starts_with(may))).collect();
    assert_eq!(strays, [""; 0]);
}

#[test]
fn an_import_up_the_layers_is_found_though_it_makes_no_circle() {
    let module = |name: &str| name.split_terminator('/').map(String::from).collect();
    let files = [("", ""), ("low", ""), ("low/x", "use crate::high::Thing;"), ("high", "")];
    let modules = files.map(|(name, code)| (module(name), code.to_string())).into();
    assert_eq!(circles(&modules), [""; 0]);
    assert_eq!(upward_imports(&modules, &["low", "high"]), ["low/x -> high"]);
    assert_eq!(upward_imports(&modules, &["high", "low"]), [""; 0]);
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    for folder in ["src", "src/bin/symmap", "capi/src", "shmem-sys/src", "shmem-sys/build", "bench/report/src"] {
        let mut modules = BTreeMap::new();
        read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &[], &mut modules);
        assert_eq!(circles(&modules), [""; 0], "in {folder}");
    }
}

#[test]
fn circles_of_files_and_of_folders_are_found() {
    let found = |files: &[(&str, &str)]| {
        let module = |name: &str| name.split_terminator('/').map(String::from).collect();
        let empty = ["", "a", "a/x", "a/y", "b", "b/z"].map(|name| (name, ""));
        circles(&empty.iter().chain(files).map(|(name, code)| (module(name), code.to_string())).collect())
    };
    let (x_to_y, y_to_x) = (("a/x", "use super::{y::Y};"), ("a/y", "fn f() { crate::a::x::f() }"));
    assert_eq!(found(&[x_to_y, ("a/y", "mod tests { use super::*; }"), ("a", "pub use x::X;")]), [""; 0]);
    assert_eq!(found(&[x_to_y, y_to_x]), [r#"{"/a/x", "/a/y"}"#]);
    assert_eq!(found(&[("a", "pub use x::X;"), ("a/x", "use super::A;")]), [r#"{"/a", "/a/x"}"#]);
    assert_eq!(found(&[("a/x", "use crate::b::z;"), ("b", "use crate::{a::y};")]), [r#"{"/a", "/b"}"#]);
}
