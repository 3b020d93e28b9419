//! Generates the pages in `docs/reference`, and checks the links of all Markdown files.
//! `make docs` sets `UPDATE_DOCS=1`, which rewrites a stale page instead of failing.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};
use url::Url;

use crate::support::*;

const REPOSITORY_ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Compares `docs/reference/{file_name}` with `markdown`, which was generated from `origin`.
fn check_generated_page(file_name: &str, origin: &str, markdown: &str) {
    let path = Path::new(REPOSITORY_ROOT).join("docs/reference").join(file_name);
    let expected = format!("<!-- Generated from {origin} by `make docs`. -->\n\n{markdown}");
    if env::var_os("UPDATE_DOCS").is_some_and(|value| value == "1") {
        fs::write(&path, &expected).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|actual| actual == expected);
    assert!(is_current, "docs/reference/{file_name} differs from {origin}; run `make docs`");
}

/// Returns the name and summary of each subcommand that `help_text` lists, except `help`.
fn parse_subcommands(help_text: &str) -> Vec<(&str, &str)> {
    help_text
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.trim().split_once(' '))
        .filter(|(name, _)| *name != "help")
        .map(|(name, summary)| (name, summary.trim()))
        .collect()
}

/// Renders an index of the commands, and then the `--help` text of each, in depth-first order.
async fn render_cli_page() -> String {
    let program = Program::in_directory(Path::new(REPOSITORY_ROOT));
    let mut page = String::from("# Command reference\n\n| Command | Purpose |\n|---|---|\n");
    let mut pending_commands = vec![String::from("sluis")];
    while let Some(command) = pending_commands.pop() {
        let arguments: Vec<_> = command.split(' ').skip(1).chain(["--help"]).collect();
        let help_text = program.run(&arguments).await.assert_success();
        let subcommands = parse_subcommands(&help_text);
        if command == "sluis" {
            for (name, summary) in &subcommands {
                page += &format!("| [`{name}`](#sluis-{name}) | {summary} |\n");
            }
        }
        page += &format!("\n## {command}\n\n```text\n");
        page.extend(help_text.lines().flat_map(|line| [line.trim_end(), "\n"]));
        page += "```\n";
        pending_commands
            .extend(subcommands.iter().rev().map(|(name, _)| format!("{command} {name}")));
    }
    page
}

/// Renders `config/reference.toml`. The file's first paragraph is the introduction. A paragraph
/// that starts with `## ` is a heading with its description, and the TOML up to the next heading
/// becomes a code block.
fn render_configuration_page(reference: &str) -> String {
    let uncomment = |comment: &str| -> String {
        comment.lines().flat_map(|line| [line.trim_start_matches('#').trim(), "\n"]).collect()
    };
    let mut sections = reference.split("\n\n## ");
    let mut page = format!("# Configuration reference\n\n{}", uncomment(sections.next().unwrap()));
    for section in sections {
        let (title, body) = section.split_once('\n').expect("a heading ends with a newline");
        let (description, toml) = body
            .split_once("\n\n")
            .unwrap_or_else(|| panic!("section {title} needs a description and a blank line"));
        page += &format!("\n## {title}\n\n{}", uncomment(description));
        page += &format!("\n```toml\n{}\n```\n", toml.trim_end());
    }
    page
}

/// Lists the Markdown files under `directory`, except in hidden and build directories.
fn list_markdown_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name == "target" || name == "node_modules" {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            files.extend(list_markdown_files(&entry.path()));
        } else if name.ends_with(".md") {
            files.push(entry.path());
        }
    }
    files
}

/// Returns the anchor that GitHub generates for each heading. A repeated heading gets `-1`, `-2`, …
fn collect_anchors(markdown: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut heading = String::new();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let mut slug = heading.to_lowercase().replace(' ', "-");
                slug.retain(|character| character.is_alphanumeric() || "-_".contains(character));
                let mut anchor = slug.clone();
                let mut repeat_count = 0;
                while !anchors.insert(anchor) {
                    repeat_count += 1;
                    anchor = format!("{slug}-{repeat_count}");
                }
            }
            _ => {}
        }
    }
    anchors
}

/// Returns the relative links and images of `file` whose target file or anchor does not exist.
fn find_dead_links(file: &Path) -> Vec<String> {
    let file_url = Url::from_file_path(file).unwrap();
    let is_dead = |destination: &String| {
        let url = file_url.join(destination).unwrap();
        if url.scheme() != "file" {
            return false;
        }
        let target_path = url.to_file_path().unwrap();
        match url.fragment() {
            Some(anchor) => !fs::read_to_string(target_path)
                .is_ok_and(|markdown| collect_anchors(&markdown).contains(anchor)),
            None => !target_path.exists(),
        }
    };
    Parser::new_ext(&fs::read_to_string(file).unwrap(), Options::ENABLE_TABLES)
        .filter_map(|event| match event {
            Event::Start(Tag::Link { link_type: LinkType::Email, .. }) => None,
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.into_string())
            }
            _ => None,
        })
        .filter(is_dead)
        .collect()
}

#[tokio::test]
async fn generated_cli_page_matches_help_output() {
    let page = render_cli_page().await;
    assert_contains_all(&page, &["## sluis token create", "--nothing-lost"]);
    check_generated_page("cli.md", "`sluis --help`", &page);
}

#[test]
fn generated_configuration_page_matches_reference_file() {
    let origin = "config/reference.toml";
    let reference = fs::read_to_string(Path::new(REPOSITORY_ROOT).join(origin)).unwrap();
    check_generated_page("configuration.md", origin, &render_configuration_page(&reference));
}

#[test]
fn relative_links_and_anchors_resolve() {
    let root = fs::canonicalize(REPOSITORY_ROOT).unwrap();
    let files = list_markdown_files(&root);
    assert!(files.contains(&root.join("docs/reference/cli.md")), "{files:?}");
    let mut dead_links = Vec::new();
    for file in files {
        let file_name = file.strip_prefix(&root).unwrap().display();
        dead_links.extend(find_dead_links(&file).iter().map(|link| format!("{file_name}: {link}")));
    }
    assert!(dead_links.is_empty(), "dead links:\n{}", dead_links.join("\n"));
}

#[test]
fn link_check_reports_only_missing_files_and_anchors() {
    let directory = tempfile::tempdir().unwrap();
    let target = "# 1. Use `dry-run`\n\n## Limits\n\n## Limits\n\n```sh\n# comment\n```\n";
    fs::write(directory.path().join("target.md"), target).unwrap();
    let page_path = directory.path().join("page.md");
    let page = "# Title\n\n\
        [a](#title) [b](target.md#1-use-dry-run) [c](target.md#limits-1) `[d](code.md)`\n\
        [e](https://sluis.example/#top) <team@sluis.example> [f](#limits) ![g](missing.png)\n\n\
        | Column |\n|---|\n| [h](target.md#comment) [i](target.md#limits-2) |\n";
    fs::write(&page_path, page).unwrap();
    assert_eq!(
        find_dead_links(&page_path),
        ["#limits", "missing.png", "target.md#comment", "target.md#limits-2"]
    );
}
