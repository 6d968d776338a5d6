//! Parses the shell's grammar. It never backtracks, so its time is linear in the script.
//!
//! The `brush-parser` crate would not do for untrusted packages, because it has no limit on depth,
//! takes exponential time over nested `case` commands, and panics on `echo 99999999999>x`.

use std::cell::OnceCell;
use std::rc::Rc;

use super::syntax::{
    Chain, Command, Kind, List, Part, Piece, Pipeline, Redirect, Unreadable, Word, is_name,
};

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub line: usize,
    pub depth: usize,
    documents: Vec<Document>,
}

pub(super) type Parsed<T> = Result<T, Unreadable>;

/// This here-document begins after the present line.
struct Document {
    end: String,
    literal: bool,
    strip_tabs: bool,
    text: Rc<OnceCell<Word>>,
}

pub(super) const DELIMITERS: &str = " \t\n;&|<>()";
const MAX_DEPTH: usize = 48;
const SECTION_MARKS: [&str; 2] = ["# Automatically added by", "# End automatically added"];
const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const REDIRECTS: [&str; 10] = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">"];

/// Parses a script. If that fails, each of debhelper's sections and each part between them is parsed
/// alone, so that what cannot be read hides nothing else.
pub fn parse(text: &str, mut line: usize) -> List {
    Parser::new(text, line, 0).whole().unwrap_or_else(|_| {
        let is_mark = |&at: &usize| SECTION_MARKS.iter().any(|it| text[at..].starts_with(it));
        let cuts = text.match_indices('\n').map(|it| it.0 + 1).filter(is_mark);
        let (mut list, mut start) = (List::new(), 0);
        for end in cuts.chain([text.len()]) {
            let part = &text[start..end];
            let parsed = Parser::new(part, line, 0).whole();
            list.extend(parsed.unwrap_or_else(|Unreadable(line)| unreadable(part, line)));
            (start, line) = (end, line + part.matches('\n').count());
        }
        list
    })
}

pub fn unreadable(text: &str, line: usize) -> List {
    let commands = vec![Command {
        line,
        kind: Kind::Unreadable(text.to_owned()),
        redirects: Vec::new(),
    }];
    let first = Pipeline {
        negated: false,
        commands,
    };
    vec![Chain {
        first,
        rest: Vec::new(),
        background: false,
    }]
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, line: usize, depth: usize) -> Self {
        Self {
            rest,
            line,
            depth,
            documents: Vec::new(),
        }
    }

    pub fn whole(mut self) -> Parsed<List> {
        let list = self.list()?;
        self.require(self.rest.is_empty())?;
        Ok(list)
    }

    pub fn list(&mut self) -> Parsed<List> {
        let mut list = Vec::new();
        loop {
            self.skip_lines()?;
            if self.rest.is_empty()
                || self.rest.starts_with([')', ';'])
                || CLOSERS.contains(&self.bare())
            {
                return Ok(list);
            }
            list.push(self.chain()?);
        }
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.require(self.depth < MAX_DEPTH)?;
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    pub fn require(&self, holds: bool) -> Parsed<()> {
        holds.then_some(()).ok_or(Unreadable(self.line))
    }

    pub fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    /// Returns the text before the first character that `ends` it, or all of the rest.
    pub fn until(&self, ends: impl Fn(char) -> bool) -> &'a str {
        &self.rest[..self.rest.find(ends).unwrap_or(self.rest.len())]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.rest.starts_with(text);
        if found {
            self.advance(text.len());
        }
        found
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        let found = self.eat(text);
        self.require(found)
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.advance(self.until(|c| c == '\n').len());
        }
    }

    fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            for document in std::mem::take(&mut self.documents) {
                self.document(document)?;
            }
            self.skip_blanks();
        }
        Ok(())
    }

    fn document(&mut self, document: Document) -> Parsed<()> {
        let (first, mut text) = (self.line, String::new());
        loop {
            self.require(!self.rest.is_empty())?;
            let line = self.advance(self.rest.find('\n').map_or(self.rest.len(), |at| at + 1));
            let line = line.trim_start_matches(|c| c == '\t' && document.strip_tabs);
            if line.trim_end_matches('\n') == document.end {
                break;
            }
            text.push_str(line);
        }
        let word = if document.literal {
            vec![Piece {
                quoted: true,
                part: Part::Text(text),
            }]
        } else {
            Parser::new(&text, first, self.depth).pieces("", true)?
        };
        document.text.get_or_init(|| word);
        Ok(())
    }

    /// Returns the next word as it is written, which is how reserved words are recognised.
    fn bare(&mut self) -> &'a str {
        self.skip_blanks();
        self.until(|c| DELIMITERS.contains(c))
    }

    fn keyword(&mut self, word: &str) -> bool {
        self.bare() == word && self.eat(word)
    }

    fn list_until(&mut self, closer: &str) -> Parsed<List> {
        let list = self.list()?;
        let closed = self.keyword(closer);
        self.require(closed)?;
        Ok(list)
    }

    fn chain(&mut self) -> Parsed<Chain> {
        let first = self.pipeline()?;
        let mut rest = Vec::new();
        while let Some(operator) = ["&&", "||"].into_iter().find(|it| self.eat(it)) {
            self.skip_lines()?;
            rest.push((operator == "&&", self.pipeline()?));
        }
        // dash and bash disagree about `&>`.
        self.require(!self.rest.starts_with("&>"))?;
        let background = self.eat("&");
        if !background && !self.rest.starts_with(";;") {
            self.eat(";");
        }
        Ok(Chain {
            first,
            rest,
            background,
        })
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        let negated = self.keyword("!");
        let mut commands = vec![self.nested(Self::command)?];
        while !self.rest.starts_with("||") && self.eat("|") {
            self.skip_lines()?;
            commands.push(self.nested(Self::command)?);
        }
        Ok(Pipeline { negated, commands })
    }

    fn command(&mut self) -> Parsed<Command> {
        let (word, line) = (self.bare(), self.line);
        let mut redirects = Vec::new();
        let kind = if self.eat("(") {
            let list = self.list()?;
            self.expect(")")?;
            Kind::Subshell(list)
        } else if self.keyword("{") {
            Kind::Group(self.list_until("}")?)
        } else if self.keyword("if") {
            self.conditional()?
        } else if self.keyword("while") || self.keyword("until") {
            let (condition, body) = (self.list_until("do")?, self.list_until("done")?);
            Kind::Loop {
                until: word == "until",
                condition,
                body,
            }
        } else if self.keyword("for") {
            self.iteration()?
        } else if self.keyword("case") {
            self.selection()?
        } else if !word.contains(['=', '$'])
            && self.rest[word.len()..]
                .trim_start_matches([' ', '\t'])
                .starts_with('(')
        {
            self.function(word)?
        } else {
            self.simple(&mut redirects)?
        };
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
        }
        self.require(!self.rest.starts_with('('))?;
        Ok(Command {
            line,
            kind,
            redirects,
        })
    }

    fn function(&mut self, name: &str) -> Parsed<Kind> {
        self.advance(name.len());
        for bracket in ["(", ")"] {
            self.skip_blanks();
            self.expect(bracket)?;
        }
        self.skip_lines()?;
        Ok(Kind::Function {
            name: name.to_owned(),
            body: Rc::new(self.nested(Self::command)?),
        })
    }

    fn conditional(&mut self) -> Parsed<Kind> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.keyword("elif") {
            branches.push((self.list_until("then")?, self.list()?));
        }
        self.keyword("else");
        Ok(Kind::If {
            branches,
            otherwise: self.list_until("fi")?,
        })
    }

    fn iteration(&mut self) -> Parsed<Kind> {
        let variable = self.bare();
        self.require(is_name(variable))?;
        self.advance(variable.len());
        self.skip_lines()?;
        let mut words = Vec::new();
        if self.keyword("in") {
            while !self.bare().is_empty() {
                words.push(self.word()?);
            }
        } else {
            words.push(Parser::new("\"$@\"", self.line, self.depth).word()?);
        }
        self.eat(";");
        self.skip_lines()?;
        self.expect("do")?;
        Ok(Kind::For {
            variable: variable.to_owned(),
            words,
            body: self.list_until("done")?,
        })
    }

    fn selection(&mut self) -> Parsed<Kind> {
        let subject = self.word()?;
        self.skip_lines()?;
        self.expect("in")?;
        let mut arms = Vec::new();
        loop {
            self.skip_lines()?;
            if self.keyword("esac") {
                return Ok(Kind::Case { subject, arms });
            }
            self.eat("(");
            let mut patterns = Vec::new();
            while patterns.is_empty() || self.eat("|") {
                patterns.push(self.word()?);
                self.skip_blanks();
            }
            self.expect(")")?;
            arms.push((patterns, self.list()?));
            let closed = self.eat(";;") || self.bare() == "esac";
            self.require(closed)?;
        }
    }

    fn simple(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<Kind> {
        let (mut assignments, mut words) = (Vec::new(), Vec::new());
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
                continue;
            }
            let bare = self.bare();
            match bare.split_once('=') {
                _ if bare.is_empty() => break,
                Some((name, _)) if words.is_empty() && is_name(name) => {
                    self.advance(name.len() + 1);
                    assignments.push((name.to_owned(), self.pieces(DELIMITERS, false)?));
                }
                _ => words.push(self.word()?),
            }
        }
        self.require(assignments.len() + words.len() + redirects.len() > 0)?;
        Ok(Kind::Simple { assignments, words })
    }

    fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        self.skip_blanks();
        let digit = self.peek().and_then(|c| c.to_digit(10));
        let after = &self.rest[usize::from(digit.is_some())..];
        let Some(operator) = REDIRECTS.into_iter().find(|it| after.starts_with(it)) else {
            return Ok(None);
        };
        self.advance(self.rest.len() - after.len() + operator.len());
        let target = self.word()?;
        let document = Rc::new(OnceCell::new());
        if matches!(operator, "<<" | "<<-") {
            let end = target.iter().map(|piece| match &piece.part {
                Part::Text(text) => Ok(text.as_str()),
                _ => Err(Unreadable(self.line)),
            });
            let end = end.collect::<Parsed<_>>()?;
            let literal = target.iter().any(|piece| piece.quoted);
            self.documents.push(Document {
                end,
                literal,
                strip_tabs: operator == "<<-",
                text: document.clone(),
            });
        }
        let descriptor = digit.unwrap_or(u32::from(operator.starts_with('>')));
        Ok(Some(Redirect {
            descriptor,
            operator,
            target,
            document,
        }))
    }

    fn word(&mut self) -> Parsed<Word> {
        let present = !self.bare().is_empty();
        self.require(present)?;
        self.pieces(DELIMITERS, false)
    }
}
