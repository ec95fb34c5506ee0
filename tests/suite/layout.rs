//! The order of the folders in `src`, and of the modules in `src/agent`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each uses only those before it.
const FOLDERS: &str =
    "disk event wal channel component config flume codec net ingest deliver connectors agent";

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The modules under `dir`, each with its path below `src` and its code without comments and tests.
fn modules(dir: &Path) -> Vec<(Vec<String>, String)> {
    let mut found = Vec::new();
    for path in fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()) {
        if path.is_dir() && !path.ends_with("tests") {
            found.extend(modules(&path));
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = code.lines().filter(|it| !it.trim_start().starts_with("//"));
            let name = path.strip_prefix(src()).unwrap().with_extension("");
            let parts = name.iter().map(|it| it.to_str().unwrap().to_owned());
            let module = parts.filter(|it| it != "mod").collect();
            found.push((module, code.collect::<Vec<_>>().join("\n")));
        }
    }
    found
}

/// The paths that `code` reaches through `crate::` or `super::`, from the crate's root.
fn paths_used(pattern: &Regex, module: &[String], code: &str) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    for found in pattern.captures_iter(code) {
        for item in found[2].trim_matches(['{', '}']).split(',') {
            let mut path = module.to_vec();
            for part in format!("{}{}", &found[1], item.trim()).split("::") {
                match part {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    _ => path.push(part.into()),
                }
            }
            all.push(path);
        }
    }
    all
}

fn path_pattern() -> Regex {
    Regex::new(r"\b((?:crate|super)::(?:\w+::)*)(\w+|\{[^}]*\})").unwrap()
}

#[test]
fn a_folder_uses_only_those_before_it() {
    let (order, pattern) = (Vec::from_iter(FOLDERS.split(' ')), path_pattern());
    let rank = |name: &str| order.iter().position(|it| *it == name);
    let (mut wrong, mut uses) = (BTreeSet::new(), 0);
    for dir in fs::read_dir(src()).unwrap().map(|it| it.unwrap().path()) {
        if !dir.is_dir() {
            continue;
        }
        for (module, code) in modules(&dir) {
            let own = rank(&module[0]).expect("every folder has its place in the order");
            for path in paths_used(&pattern, &module, &code) {
                uses += 1;
                if path.first().and_then(|it| rank(it)) > Some(own) {
                    wrong.insert(format!("{} uses {}", module.join("::"), path.join("::")));
                }
            }
        }
    }
    assert!(uses > 1000 && wrong.is_empty(), "{uses} uses; {wrong:#?}");
}

#[test]
fn the_agents_modules_form_no_cycle() {
    let (modules, pattern) = (modules(&src().join("agent")), path_pattern());
    // An item that a folder exports again stands for the module that defines it.
    let export = Regex::new(r"pub\S* use (\w+)::(\w+|\{[^}]*\})").unwrap();
    let mut homes = BTreeMap::new();
    for (module, code) in &modules {
        homes.insert(module.clone(), module.clone());
        for found in export.captures_iter(code) {
            let child = |name: &str| [&module[..], &[name.trim().to_owned()]].concat();
            for item in found[2].trim_matches(['{', '}']).split(',') {
                homes.insert(child(item), child(&found[1]));
            }
        }
    }
    // Two modules are compared where their paths part, so a folder counts as a whole too.
    let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
    for (module, code) in &modules {
        for path in paths_used(&pattern, module, code) {
            let home = (1..=path.len()).rev().find_map(|it| homes.get(&path[..it]));
            let Some(home) = home else { continue };
            if let Some(at) = module.iter().zip(home).position(|(a, b)| a != b) {
                let user = uses.entry(module[..=at].join("::")).or_default();
                user.insert(home[..=at].join("::"));
            }
        }
    }
    assert!(uses["agent::reload"].contains("agent::open"));
    loop {
        let before = uses.clone();
        let is_used = |name: &String| before.values().any(|used| used.contains(name));
        uses.retain(|name, used| {
            used.retain(|it| before.contains_key(it));
            !used.is_empty() && is_used(name)
        });
        if uses == before {
            break;
        }
    }
    assert!(uses.is_empty(), "these form cycles: {uses:#?}");
}
