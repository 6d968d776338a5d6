//! Defines the syntax tree of POSIX shell.

use std::rc::Rc;

pub type List = Vec<Chain>;

/// A chain is what POSIX calls an AND-OR list: pipelines joined by `&&` and `||`.
#[derive(Debug)]
pub struct Chain {
    pub first: Pipeline,
    /// Each runs only after the status beside it: `true` for `&&` and `false` for `||`.
    pub rest: Vec<(bool, Pipeline)>,
    pub background: bool,
}

#[derive(Debug)]
pub struct Pipeline {
    pub negated: bool,
    pub commands: Vec<Command>,
}

#[derive(Debug)]
pub struct Command {
    pub line: usize,
    pub kind: Kind,
    pub redirects: Vec<Redirect>,
}

#[derive(Debug)]
pub enum Kind {
    Simple {
        assignments: Vec<(String, Word)>,
        words: Vec<Word>,
    },
    Group(List),
    Subshell(List),
    If {
        branches: Vec<(List, List)>,
        otherwise: List,
    },
    Loop {
        until: bool,
        condition: List,
        body: List,
    },
    For {
        variable: String,
        words: Vec<Word>,
        body: List,
    },
    Case {
        subject: Word,
        arms: Vec<(Vec<Word>, List)>,
    },
    Function {
        name: String,
        body: Rc<Command>,
    },
    /// This is text in another language, or that is not plain POSIX shell.
    Unreadable(String),
}

#[derive(Debug)]
pub struct Redirect {
    pub descriptor: u32,
    pub operator: &'static str,
    pub target: Word,
    /// A here-document's text is filled in later, once its line has ended.
    pub document: Rc<std::cell::OnceCell<Word>>,
}

pub type Word = Vec<Piece>;

#[derive(Debug)]
pub struct Piece {
    pub quoted: bool,
    pub part: Part,
}

#[derive(Debug)]
pub enum Part {
    Text(String),
    /// This is `${name}` or `${name OPERATOR word}`.
    Parameter {
        name: String,
        operator: &'static str,
        word: Word,
    },
    Output(List),
    /// This is arithmetic, or an expansion that only bash has. It may have commands inside.
    Opaque(Word),
}

/// At this line a script stops being POSIX shell, or nests too deeply.
#[derive(Debug)]
pub struct Unreadable(pub usize);

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
