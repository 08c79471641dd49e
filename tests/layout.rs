//! No modules import each other in a circle.
//!
//! A module with submodules counts as one to its siblings. Its submodules may use its own items,
//! but among themselves must again have no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;

/// The segments of a path, from the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// Each path that it imports or names, as written.
    paths: Vec<Name>,
    /// Those that it imports. Others may use it by way of this module.
    imports: Vec<Name>,
}

impl Module {
    fn add_imports(&mut self, mut path: Name, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.add_imports(path.clone(), it));
            }
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_imports(path, &step.tree);
            }
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.extend((ident != "self").then(|| ident.to_string()));
            }
            syn::UseTree::Glob(_) => {}
        }
        self.imports.push(path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let name = item.ident.to_string();
        if item.content.is_none() && !name.ends_with("tests") {
            self.children.push(name);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_imports(Name::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(&mut self, root: &Path, name: Name) {
        let stem = root.join(name.join("/"));
        let files = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")];
        let file = files.iter().find(|file| file.exists()).expect("a module has a file");
        let mut module = Module::default();
        let syntax = syn::parse_file(&std::fs::read_to_string(file).unwrap());
        module.visit_file(&syntax.unwrap_or_else(|error| panic!("{}: {error}", file.display())));
        for child in &module.children {
            self.read(root, [&name[..], std::slice::from_ref(child)].concat());
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `from` calls `path`, unless that is in another crate.
    fn resolve(&self, from: &Name, path: &[String]) -> Option<Name> {
        let mut module = from.clone();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => _ = module.pop(),
                _ if self.0[&module].children.contains(segment) => module.push(segment.clone()),
                _ if index == 0 => return None,
                _ => {
                    let import =
                        self.0[&module].imports.iter().find(|it| it.last() == Some(segment));
                    return import
                        .map_or(Some(module.clone()), |import| self.resolve(&module, import));
                }
            }
        }
        Some(module)
    }

    /// The imports between siblings that are part of a circle, or lie between two.
    fn circles(&self) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().filter_map(|path| self.resolve(from, path)) {
                if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                    edges.insert((from[..=fork].join("::"), to[..=fork].join("::")));
                }
            }
        }
        let is_loose = |edges: &BTreeSet<(String, String)>, (from, to): &(String, String)| {
            !edges.iter().any(|it| it.0 == *to) || !edges.iter().any(|it| it.1 == *from)
        };
        while let Some(loose) = edges.iter().find(|edge| is_loose(&edges, edge)).cloned() {
            edges.remove(&loose);
        }
        edges.into_iter().map(|(from, to)| format!("{from} -> {to}")).collect()
    }
}

fn circles(root: &Path) -> Vec<String> {
    let mut modules = Crate::default();
    modules.read(root, Name::new());
    modules.circles()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for root in ["src", "src/core", "src/import", "fabric-gen/src"] {
        assert_eq!(
            circles(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root)),
            [""; 0],
            "in {root}"
        );
    }
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; use b::B;"),
        ("a.rs", "use crate::B;"),
        ("b.rs", "fn f() { super::a::g(super::c::C) }"),
        ("c.rs", ""),
    ] {
        std::fs::write(root.path().join(file), text).unwrap();
    }
    assert_eq!(circles(root.path()), ["a -> b", "b -> a"]);
}
