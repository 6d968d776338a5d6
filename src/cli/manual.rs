//! Makes manual pages and shell completions from the arguments and from the manual's two references.

use std::collections::BTreeMap;
use std::fs;
use std::mem::take;
use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Inline, Roff, bold, roman};
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::{Arguments, BAD_INPUT, NO};
use crate::names::{GATE_CONFIG, NODE_CONFIG};
use crate::package::version;

const REFERENCE: &str = include_str!("../../docs/configuration.md");
const COMMANDS: &str = include_str!("../../docs/commands.md");
const FOR_UNITS: &str = "Commands that units call";
const SOURCE: &str = concat!("holdfast ", env!("HOLDFAST_BUILD_VERSION"));

/// This is what `docs/commands.md` says of one command. Each text is Markdown.
struct Entry {
    description: &'static str,
    examples: &'static str,
    files: Vec<&'static str>,
    statuses: BTreeMap<u8, &'static str>,
}

impl Entry {
    /// Finds the entry for a command such as `holdfast gate stop`.
    fn find(command: &str) -> Option<Self> {
        let (description, rest) = section(command)?.split_once("```sh\n")?;
        let (examples, facts) = rest.split_once("```")?;
        let mut entry = Self {
            description,
            examples,
            files: Vec::new(),
            statuses: BTreeMap::from([
                (0, "It has done its work."),
                (NO, "It could not do its work, and says why."),
                (BAD_INPUT, "The command line or the config is wrong."),
            ]),
        };
        for (name, text) in items(facts) {
            match name.strip_prefix("Exit ") {
                Some(status) => _ = entry.statuses.insert(status.parse().ok()?, text),
                None => entry.files.extend(text.split('`').skip(1).step_by(2)),
            }
        }
        Some(entry)
    }
}

fn section(title: &str) -> Option<&'static str> {
    COMMANDS
        .split("\n## ")
        .find_map(|it| it.strip_prefix(title)?.strip_prefix('\n'))
}

/// Returns both halves of each line that has the form `- NAME: TEXT`.
fn items(list: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    list.lines()
        .filter_map(|line| line.strip_prefix("- ")?.split_once(": "))
}

fn purpose_of(file: &str) -> Option<&'static str> {
    items(section("Files")?)
        .find_map(|(name, text)| (name.trim_matches('`') == file).then_some(text))
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "holdfast", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Writes `man1/` and `man5/` in `out`.
pub fn write_pages(out: &Path) -> anyhow::Result<()> {
    let write = || {
        fs::create_dir_all(out.join("man1"))?;
        fs::create_dir_all(out.join("man5"))?;
        for command in commands() {
            if let Some(entry) = Entry::find(title(&command)) {
                let name = title(&command).replace(' ', "-");
                fs::write(
                    out.join(format!("man1/{name}.1")),
                    command_page(&command, &entry)?,
                )?;
            }
        }
        fs::write(out.join("man5/holdfast.toml.5"), config_page())
    };
    write().with_context(|| format!("cannot write in {}", out.display()))
}

/// Returns every command that the manual must describe.
fn commands() -> Vec<clap::Command> {
    let mut root = Arguments::command().disable_help_subcommand(true);
    root.build();
    let (mut pending, mut found) = (vec![root], Vec::new());
    while let Some(command) = pending.pop() {
        pending.extend(
            command
                .get_subcommands()
                .filter(|it| !it.is_hide_set())
                .cloned(),
        );
        found.push(command);
    }
    found
}

fn title(command: &clap::Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

/// The pages have the date of the source, so that builds reproduce.
fn date() -> String {
    version::date().strftime("%F").to_string()
}

fn command_page(command: &clap::Command, entry: &Entry) -> std::io::Result<Vec<u8>> {
    // The list of subcommands refers to the page of each.
    let command = &command.clone().mut_subcommands(|it| {
        let has_page = section(title(&it)).is_some();
        it.hide(!has_page)
    });
    let man = Man::new(command.clone()).date(date()).source(SOURCE);
    let mut text = Vec::new();
    man.render_title(&mut text)?;
    man.render_name_section(&mut text)?;
    man.render_synopsis_section(&mut text)?;
    man.render_description_section(&mut text)?;
    let mut page = Roff::new();
    convert(&mut page, entry.description);
    page.to_writer(&mut text)?;
    man.render_options_section(&mut text)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut text)?;
    }

    let mut page = Roff::new();
    if title(command) == "holdfast" {
        page.control("SH", [FOR_UNITS.to_uppercase().as_str()]);
        convert(&mut page, section(FOR_UNITS).unwrap_or_default());
    }
    page.control("SH", ["EXIT STATUS"]);
    for (status, meaning) in &entry.statuses {
        define(&mut page, &status.to_string(), meaning);
    }
    page.control("SH", ["FILES"]);
    if entry.files.is_empty() {
        page.text([roman("It needs no config, and keeps no state.")]);
    }
    for file in &entry.files {
        define(&mut page, file, purpose_of(file).unwrap_or_default());
    }
    page.control("SH", ["EXAMPLES"]);
    convert(&mut page, &format!("```\n{}```", entry.examples));
    page.control("SH", ["SEE ALSO"]);
    if title(command) != "holdfast" {
        page.text([bold("holdfast"), roman("(1),")]);
    }
    page.text([bold("holdfast.toml"), roman("(5)")]);
    page.to_writer(&mut text)?;
    Ok(text)
}

fn define(page: &mut Roff, term: &str, meaning: &str) {
    let words = meaning
        .split('`')
        .enumerate()
        .map(|(index, text)| match index % 2 {
            0 => roman(text),
            _ => bold(text),
        });
    page.control("TP", [])
        .text([bold(term)])
        .text(Vec::from_iter(words));
}

fn config_page() -> String {
    let mut page = Roff::new();
    page.control("TH", ["HOLDFAST.TOML", "5", &date(), SOURCE])
        .control("SH", ["NAME"])
        .text([roman("holdfast.toml - the configuration of holdfast")]);
    convert(&mut page, REFERENCE);
    page.control("SH", ["FILES"]);
    for file in ["holdfast.toml", NODE_CONFIG, GATE_CONFIG] {
        define(&mut page, file, purpose_of(file).unwrap_or_default());
    }
    page.control("SH", ["EXAMPLES"]);
    convert(
        &mut page,
        &format!("```\n{}```", include_str!("../../holdfast.toml")),
    );
    page.control("SH", ["SEE ALSO"])
        .text([bold("holdfast"), roman("(1)")]);
    page.render()
}

/// Converts Markdown to roff. A table's rows become a list, since its cells are too wide for a
/// terminal.
fn convert(page: &mut Roff, markdown: &str) {
    let mut words: Vec<Inline> = Vec::new();
    let mut cells: Vec<Vec<Inline>> = Vec::new();
    let mut columns: Vec<Vec<Inline>> = Vec::new();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Text(text) => words.push(roman(text.to_string())),
            Event::Code(text) => words.push(bold(text.to_string())),
            Event::SoftBreak => words.push(roman(" ")),
            Event::Start(Tag::Item) => _ = page.control("IP", ["\\(bu", "2"]),
            Event::Start(Tag::Paragraph) => _ = page.control("PP", []),
            Event::End(TagEnd::Paragraph | TagEnd::Item) => _ = page.text(take(&mut words)),
            Event::End(TagEnd::Heading(level)) => {
                let title = plain(&take(&mut words));
                match level {
                    HeadingLevel::H1 => page.control("SH", ["DESCRIPTION"]),
                    _ => page.control("SH", [title.as_str()]),
                };
            }
            Event::End(TagEnd::CodeBlock) => {
                page.control("IP", []).control("EX", []);
                for line in plain(&take(&mut words)).lines() {
                    page.text([roman(line)]);
                }
                page.control("EE", []);
            }
            Event::End(TagEnd::TableCell) => cells.push(take(&mut words)),
            Event::End(TagEnd::TableHead) => columns = take(&mut cells),
            Event::End(TagEnd::TableRow) => row(page, &columns, &take(&mut cells)),
            _ => {}
        }
    }
}

fn row(page: &mut Roff, columns: &[Vec<Inline>], cells: &[Vec<Inline>]) {
    page.control("TP", []).text(cells[0].clone());
    for (column, cell) in columns.iter().zip(cells).skip(1) {
        let label = match plain(column).as_str() {
            "Meaning" => String::new(),
            label => format!("{label}: "),
        };
        page.text([&[roman(label)], &cell[..]].concat())
            .control("br", []);
    }
}

fn plain(words: &[Inline]) -> String {
    let text = |word: &Inline| match word {
        Inline::Roman(text) | Inline::Bold(text) | Inline::Italic(text) => text.clone(),
        _ => String::new(),
    };
    words.iter().map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::WAIT_RAN_OUT;

    fn for_units() -> Vec<&'static str> {
        Vec::from_iter(items(section(FOR_UNITS).unwrap()).map(|(name, _)| name.trim_matches('`')))
    }

    #[test]
    fn the_main_page_lists_the_commands_that_units_call() {
        let mut root = Arguments::command();
        root.build();
        let page = command_page(&root, &Entry::find("holdfast").unwrap()).unwrap();
        let page = String::from_utf8(page).unwrap();
        let (pages, list) = page.split_once("COMMANDS THAT UNITS CALL").unwrap();
        assert!(pages.contains("holdfast\\-status(1)") && !pages.contains("holdfast\\-run(1)"));
        for name in for_units() {
            assert!(root.find_subcommand(name).is_some(), "{name}");
            assert!(list.contains(&name.replace('-', "\\-")), "{name}");
        }
    }

    #[test]
    fn every_command_has_a_description_examples_that_parse_files_and_exit_statuses() {
        let mut pages = 0;
        for command in &commands() {
            let title = title(command);
            let Some(entry) = Entry::find(title) else {
                let is_listed = title
                    .split(' ')
                    .nth(1)
                    .is_some_and(|it| for_units().contains(&it));
                assert!(is_listed, "docs/commands.md lacks {title}");
                continue;
            };
            pages += 1;
            assert!(entry.description.trim().ends_with('.'), "{title}");
            assert!(entry.examples.starts_with(title), "{title}");
            for example in entry.examples.lines() {
                let words = shlex::split(example).unwrap().into_iter();
                let words = words.take_while(|it| !it.starts_with(['<', '>', '&', '|']));
                if let Err(error) = Arguments::command().try_get_matches_from(words) {
                    panic!("{example}\n{error}");
                }
            }
            for file in &entry.files {
                assert!(purpose_of(file).is_some(), "{title}: {file}");
            }
            for status in entry.statuses.keys() {
                assert!([0, NO, BAD_INPUT, WAIT_RAN_OUT].contains(status), "{title}");
            }
            if command.get_arguments().any(|it| it.get_id() == "wait") {
                assert!(entry.statuses.contains_key(&WAIT_RAN_OUT), "{title}");
            }
            let page = String::from_utf8(command_page(command, &entry).unwrap()).unwrap();
            for heading in ["DESCRIPTION", "\"EXIT STATUS\"", "FILES", "EXAMPLES"] {
                assert!(page.contains(&format!(".SH {heading}\n")), "{title}");
            }
        }
        assert_eq!(COMMANDS.matches("\n## holdfast").count(), pages);
    }

    #[test]
    fn the_pages_name_a_node_s_files_as_the_code_does() {
        let names = include_str!("../names.rs");
        let elsewhere = [
            "/run/reboot-required",
            "/usr/share/holdfast/holdfast.schema.json",
            &crate::names::member_data(),
        ];
        let files = items(section("Files").unwrap()).map(|(name, _)| name.trim_matches('`'));
        for file in files.filter(|it| it.starts_with('/')) {
            assert!(
                names.contains(&format!("\"{file}\"")) || elsewhere.contains(&file),
                "{file}"
            );
        }
    }
}
