//! Makes manual pages and shell completions from the arguments and from the config's reference.

use std::fs;
use std::mem::take;
use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Inline, Roff, bold, roman};
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::Arguments;

const REFERENCE: &str = include_str!("../../docs/configuration.md");
const SOURCE: &str = concat!("holdfast ", env!("CARGO_PKG_VERSION"));
/// The date is fixed, so that builds reproduce.
const DATE: &str = "2025-01-01";

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "holdfast", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Writes `man1/` and `man5/` in `out`.
pub fn write_pages(out: &Path) -> anyhow::Result<()> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let write = || {
        fs::create_dir_all(out.join("man1"))?;
        fs::create_dir_all(out.join("man5"))?;
        write_commands(&command, &out.join("man1"))?;
        fs::write(out.join("man5/holdfast.toml.5"), config_page())
    };
    write().with_context(|| format!("cannot write in {}", out.display()))
}

fn write_commands(command: &clap::Command, out: &Path) -> std::io::Result<()> {
    let page = Man::new(command.clone()).date(DATE).source(SOURCE);
    page.generate_to(out)?;
    command
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .try_for_each(|command| write_commands(command, out))
}

/// Converts the reference to roff. A table's rows become a list, since its cells are too wide for a
/// terminal.
fn config_page() -> String {
    let mut page = Roff::new();
    page.control("TH", ["HOLDFAST.TOML", "5", DATE, SOURCE])
        .control("SH", ["NAME"])
        .text([roman("holdfast.toml - the configuration of holdfast")]);
    let mut words: Vec<Inline> = Vec::new();
    let mut cells: Vec<Vec<Inline>> = Vec::new();
    let mut columns: Vec<Vec<Inline>> = Vec::new();
    for event in Parser::new_ext(REFERENCE, Options::ENABLE_TABLES) {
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
            Event::End(TagEnd::TableRow) => row(&mut page, &columns, &take(&mut cells)),
            _ => {}
        }
    }
    page.control("SH", ["SEE ALSO"])
        .text([bold("holdfast"), roman("(1)")]);
    page.render()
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
