//! Parses statements and blocks. Each remembers what became of it, so that none can be dropped
//! without a note.

use std::cell::{Cell, RefCell};

use anyhow::{Result, ensure};

use super::lines::Line;
use super::reasons;
use crate::import::{Effect, Note, Place, Treatment};

#[derive(Default)]
pub struct Statement {
    pub place: Place,
    /// Empty for a brace that belongs to nothing.
    pub words: Vec<String>,
    /// The text as written, for the statements that keepalived splits as a shell would.
    pub text: String,
    pub block: Vec<Statement>,
    pub has_block: bool,
    pub braces: Braces,
    /// This many lines come before it, with every include expanded.
    pub order: usize,
    settled: Cell<bool>,
    remarks: RefCell<Vec<(Treatment, Effect, String)>>,
}

/// How the braces of a block are laid out.
#[derive(Default)]
pub struct Braces {
    /// No space comes before the opening one.
    pub is_joined: bool,
    /// Something in the block is on the line of either.
    pub shares_a_line: bool,
    /// The line goes on after the closing one.
    pub is_followed: bool,
}

pub const UNUSABLE: &str = "holdfast cannot use this value";
const MAX_DEPTH: usize = 32;
/// Where a block repeats one of these, keepalived heeds the first. Of any other it heeds the last.
const SET_ONCE: &str = "notify notify_master notify_backup notify_fault notify_stop process file";
/// keepalived takes a brace that is joined to the name of one of these for part of the name.
const NAMED: &str =
    "vrrp_instance vrrp_sync_group vrrp_script vrrp_track_process track_file vrrp_track_file";

/// Returns a statement whose block is the whole file.
pub fn parse(lines: &[Line], place: Place) -> Result<Statement> {
    let mut open = vec![Statement::new(place, 0)];
    for (order, line) in lines.iter().enumerate() {
        let new = || Statement::new(line.place.clone(), order);
        let mut start = None;
        for (span, word) in words(&line.text) {
            let depth = open.len();
            let block = &mut open[depth - 1].block;
            let (before, after) = (&line.text[..span.start], &line.text[span.end..]);
            match &line.text[span.clone()] {
                "{" => {
                    ensure!(
                        depth <= MAX_DEPTH,
                        "{}: blocks are nested more than {MAX_DEPTH} deep",
                        line.place
                    );
                    let mut owner = block.pop_if(|it| !it.has_block).unwrap_or_else(new);
                    (owner.has_block, start) = (true, None);
                    owner.braces.is_joined = before.ends_with(|c: char| !" \t\"".contains(c));
                    owner.braces.shares_a_line = !after.is_empty();
                    let is_named = NAMED.split(' ').any(|it| it == owner.keyword());
                    if let [_, name] = &mut owner.words[..]
                        && owner.braces.is_joined
                        && is_named
                    {
                        name.push('{');
                    }
                    open.push(owner);
                }
                "}" if depth > 1 => {
                    start = None;
                    let braces = &mut open[depth - 1].braces;
                    braces.shares_a_line |= !before.is_empty();
                    braces.is_followed = !after.is_empty();
                    close(&mut open);
                }
                "}" => {
                    start = None;
                    block.push(Statement {
                        has_block: true,
                        ..new()
                    });
                }
                _ => {
                    block.extend(start.is_none().then(new));
                    let from = *start.get_or_insert(span.start);
                    if let Some(statement) = block.last_mut() {
                        statement.words.push(word.to_owned());
                        statement
                            .text
                            .push_str(&line.text[from + statement.text.len()..span.end]);
                    }
                }
            }
        }
    }
    while open.len() > 1 {
        let text = "its closing brace is missing, so the block runs to the end of the input";
        open[open.len() - 1].warn(text);
        close(&mut open);
    }
    Ok(open.remove(0))
}

fn close(open: &mut Vec<Statement>) {
    if let (Some(inner), Some(outer)) = (open.pop(), open.last_mut()) {
        outer.block.push(inner);
    }
}

/// Returns each word with its span. Only double quotes group, and they are not part of the word.
fn words(text: &str) -> Vec<(std::ops::Range<usize>, &str)> {
    let (mut words, mut at) = (Vec::new(), 0);
    while let Some(blanks) = text[at..].find(|c: char| !c.is_whitespace()) {
        at += blanks;
        let rest = &text[at..];
        let length = if let Some(inner) = rest.strip_prefix('"') {
            let mut escaped = false;
            let end = inner.find(|c| {
                !std::mem::replace(&mut escaped, false) && {
                    escaped = c == '\\';
                    c == '"'
                }
            });
            end.map_or(rest.len(), |end| end + 2)
        } else {
            let word = rest
                .split(|c: char| c.is_whitespace() || c == '"')
                .next()
                .unwrap_or(rest);
            word.strip_suffix('{')
                .filter(|it| !it.is_empty())
                .unwrap_or(word)
                .len()
        };
        words.push((at..at + length, rest[..length].trim_matches('"')));
        at += length;
    }
    words
}

impl Statement {
    fn new(place: Place, order: usize) -> Self {
        Self {
            place,
            order,
            ..Self::default()
        }
    }

    pub fn keyword(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    pub fn arguments(&self) -> Vec<&str> {
        self.words.iter().skip(1).map(String::as_str).collect()
    }

    /// Returns the first argument.
    pub fn value(&self) -> Option<&str> {
        self.words.get(1).map(String::as_str)
    }

    pub fn all<'a>(&'a self, keywords: &'a [&str]) -> impl DoubleEndedIterator<Item = &'a Self> {
        self.block
            .iter()
            .filter(|it| keywords.contains(&it.keyword()))
    }

    /// Returns what is in the blocks with these keywords, and counts nothing as carried over.
    pub fn within<'a>(&'a self, keywords: &'a [&str]) -> impl Iterator<Item = &'a Self> {
        self.all(keywords).flat_map(|it| &it.block)
    }

    /// Returns the statement with `keyword` that keepalived heeds, and reports the others.
    pub fn get(&self, keyword: &str) -> Option<&Self> {
        let mut found = self.block.iter().filter(|it| it.keyword() == keyword);
        let (heeded, why) = match SET_ONCE.split(' ').any(|it| it == keyword) {
            true => (
                found.next(),
                "an earlier line sets this, so keepalived ignores it too",
            ),
            false => (found.next_back(), "a later line overrides it"),
        };
        found.for_each(|other| other.ignore(why));
        heeded
    }

    /// Tells whether the block has `keyword`, which then counts as carried over.
    pub fn flag(&self, keyword: &str) -> bool {
        self.get(keyword).inspect(|it| it.carry()).is_some()
    }

    /// Reads a setting with one value, which counts as carried over if `read` accepts it.
    /// keepalived ignores any words after the value.
    pub fn take<T>(&self, keyword: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let statement = self.get(keyword)?;
        statement.carry_or_refuse(statement.value().and_then(read), UNUSABLE)
    }

    /// Counts the statement as carried over if it gave a `value`, and otherwise says `why` not.
    pub fn carry_or_refuse<T>(&self, value: Option<T>, why: &str) -> Option<T> {
        match value {
            Some(_) => self.carry(),
            None => self.refuse(why),
        }
        value
    }

    /// Returns the entries of the blocks with these keywords, and counts the blocks as carried
    /// over.
    pub fn entries<'a>(&'a self, keywords: &'a [&str]) -> impl Iterator<Item = &'a Self> {
        let lists = self.all(keywords).filter(|list| list.words.len() == 1);
        lists
            .inspect(|list| list.carry())
            .flat_map(|list| &list.block)
    }

    pub fn carry(&self) {
        self.settled.set(true);
    }

    /// Notes a change that the operator would not notice.
    pub fn restate(&self, text: &str) {
        self.remark(Treatment::Changed, Effect::Same, text);
    }

    /// Notes a condition on which the behaviour stays the same.
    pub fn assume(&self, text: &str) {
        self.remark(Treatment::Changed, Effect::Assumes, text);
    }

    /// Notes a change in behaviour.
    pub fn change(&self, text: &str) {
        self.remark(Treatment::Changed, Effect::Differs, text);
    }

    /// Notes a change in behaviour that holds whatever becomes of the statement.
    pub fn warn(&self, text: &str) {
        let was_settled = self.settled.get();
        self.change(text);
        self.settled.set(was_settled);
    }

    /// Leaves the statement out, which the operator would not notice.
    pub fn ignore(&self, text: &str) {
        self.remark(Treatment::NotCarried, Effect::Same, text);
    }

    /// Leaves the statement out, and its behaviour with it.
    pub fn refuse(&self, text: &str) {
        self.remark(Treatment::NotCarried, Effect::Differs, text);
    }

    /// Notes that the operator must complete the config here.
    pub fn defer(&self, text: &str) {
        self.remark(Treatment::Changed, Effect::Unusable, text);
    }

    /// Returns this statement and all those within it.
    pub fn descendants(&self) -> Vec<&Self> {
        [self]
            .into_iter()
            .chain(self.block.iter().flat_map(Self::descendants))
            .collect()
    }

    /// Reports every statement in the block that was not carried over as it stood. `inherited` is
    /// the reason for which the block itself was left out, if it was.
    pub fn report(&self, inherited: Option<&str>, notes: &mut Vec<(usize, Note)>) {
        for statement in &self.block {
            let own = reasons::for_keyword(statement.keyword());
            let label = reasons::label(statement.keyword(), self.keyword());
            let mut remarks = statement.remarks.borrow().clone();
            let is_refused = remarks.iter().any(|it| it.0 == Treatment::NotCarried);
            let is_lost = is_refused || !statement.settled.get() || inherited.is_some();
            if is_lost && !is_refused {
                // The note on a block that is left out speaks for all that is in it.
                let (effect, reason) = match inherited {
                    Some(reason) => (Effect::Same, own.map_or(reason, |it| it.1)),
                    None => own.unwrap_or((Effect::Differs, reasons::OTHERWISE)),
                };
                remarks.push((Treatment::NotCarried, effect, reason.to_owned()));
            }
            for (treatment, effect, text) in remarks {
                let note = Note::new(
                    &statement.place,
                    treatment,
                    effect,
                    &format!("{label}{text}"),
                );
                notes.push((statement.order, note));
            }
            let reason = own.map(|it| it.1).or(inherited);
            statement.report(
                is_lost.then(|| reason.unwrap_or(reasons::WITH_ITS_BLOCK)),
                notes,
            );
        }
    }

    fn remark(&self, treatment: Treatment, effect: Effect, text: &str) {
        self.carry();
        let mut remarks = self.remarks.borrow_mut();
        if !remarks.iter().any(|(_, _, said)| said == text) {
            remarks.push((treatment, effect, text.to_owned()));
        }
    }
}
