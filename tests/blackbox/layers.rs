//! The layers in `docs/ARCHITECTURE.md` are the ones that `router/src` has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use crate::support::repository;

/// Each module's row in the table of layers, from the bottom up.
fn layers() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(repository("docs/ARCHITECTURE.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Layers")).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let modules = |(row, cell): (usize, &'_ str)| {
        cell.split('`').step_by(2).map(|name| (name.to_owned(), row)).collect::<Vec<_>>()
    };
    rows.enumerate().flat_map(modules).collect()
}

/// The text of each file, by its path within `router/src`.
fn sources() -> BTreeMap<PathBuf, String> {
    let root = PathBuf::from(repository("router/src"));
    let (mut pending, mut sources) = (vec![root.clone()], BTreeMap::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(path.strip_prefix(&root).unwrap().to_owned(), fs::read_to_string(&path).unwrap());
        }
    }
    sources.retain(|path, _| path != "lib.rs" && path != "main.rs");
    sources
}

fn module_of(path: &Path) -> String {
    path.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned()
}

/// What follows `crate::`, alone or in braces.
fn named_in(source: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for rest in source.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, vec![0]);
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (..=0, _) => break,
                (1, '{' | ',') => starts.push(at + 1),
                _ => {}
            }
        }
        let word = |start: usize| {
            rest[start..].trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()
        };
        names.extend(starts.into_iter().filter_map(word).filter(|name| !name.is_empty()).map(str::to_owned));
    }
    names
}

#[test]
fn the_reader_sees_every_form_of_import() {
    let source = "use crate::{\n a::{self, x},\n b,\n};\nfn f(y: crate::c::Y) { crate::d::e(z, { w }) }";
    assert_eq!(Vec::from_iter(named_in(source)), ["a", "b", "c", "d"]);
}

#[test]
fn a_module_needs_only_those_in_lower_layers() {
    let (layers, sources) = (layers(), sources());
    let modules: BTreeSet<_> = sources.keys().map(|path| module_of(path)).collect();
    assert_eq!(modules, layers.keys().cloned().collect());
    for (path, source) in &sources {
        let (own, depth) = (module_of(path), path.iter().count());
        // `seeded` is the property tests' shared setting.
        for other in named_in(source).into_iter().filter(|other| *other != own && other != "seeded") {
            assert!(
                layers.get(&other).is_some_and(|row| *row < layers[&own]),
                "{} needs {other}",
                path.display()
            );
        }
        // `super` must not lead to the crate's root. In a file's inline tests it means the file itself.
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert!(!code.contains(&"super::".repeat(depth)), "{} goes around `crate::`", path.display());
    }
}

#[test]
fn the_router_has_its_methods_in_one_file() {
    let mut sources = sources();
    sources.retain(|path, source| path != "api.rs" && source.contains("impl Router {"));
    assert_eq!(Vec::from_iter(sources.keys()), [Path::new("router.rs")]);
}
