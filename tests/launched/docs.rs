//! Code in the manual is code that these tests run, and its links lead somewhere.

use std::path::{Path, PathBuf};

use crate::harness::ROOT;

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let at_the_top =
        ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "examples/README.md"].map(|name| Path::new(ROOT).join(name));
    let paths = files_under(&Path::new(ROOT).join("docs")).into_iter().chain(at_the_top);
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn without_indentation(text: &str) -> String {
    text.lines().map(str::trim).collect::<Vec<_>>().join("\n")
}

#[test]
fn every_block_of_code_stands_in_an_example_or_a_test_program() {
    let programs =
        ["examples", "tests/programs"].into_iter().flat_map(|folder| files_under(&Path::new(ROOT).join(folder)));
    let programs: Vec<_> = programs.map(|path| without_indentation(&std::fs::read_to_string(path).unwrap())).collect();
    let mut count = 0;
    for (path, page) in pages() {
        for block in ["c", "cpp", "rust", "fortran"].into_iter().flat_map(|language| blocks(&page, language)) {
            let wanted = without_indentation(block);
            assert!(
                programs.iter().any(|program| program.contains(&wanted)),
                "{} has untested code:\n{block}",
                path.display()
            );
            count += 1;
        }
    }
    assert!(count >= 10, "{count}");
}

#[test]
fn the_rust_page_s_first_block_is_the_whole_ring_example() {
    let read = |name| std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap();
    assert_eq!(blocks(&read("docs/rust.md"), "rust").next(), Some(read("examples/ring.rs").as_str()));
}

/// The anchor of each heading in a page.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    headings
        .map(|heading| heading.to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-"))
        .collect()
}

#[test]
fn links_lead_to_files_and_headings_and_the_readme_lists_every_page() {
    let readme = std::fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || anchors(&std::fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{} links to {link}", path.display());
        }
        let name = path.strip_prefix(ROOT).unwrap().display().to_string();
        assert!(name == "README.md" || readme.contains(&format!("]({name})")), "the README doesn't list {name}");
    }
}

#[test]
fn the_pages_for_maintainers_name_only_files_that_exist() {
    let root = Path::new(ROOT);
    for name in ["docs/architecture.md", "docs/hook.md", "CONTRIBUTING.md"] {
        let page = std::fs::read_to_string(root.join(name)).unwrap();
        let prose: String = page.split("```").step_by(2).collect();
        let is_file = |code: &&str| code.contains('/') && code.ends_with(".rs");
        let files: Vec<_> = prose.split('`').skip(1).step_by(2).filter(is_file).collect();
        assert!(!files.is_empty(), "{name}");
        for file in files {
            assert!(root.join(file).exists() || root.join("src").join(file).exists(), "{name} names {file}");
        }
    }
}
