//! Parses the quotes and expansions within a word.

use super::parser::{Parsed, Parser};
use super::syntax::{Part, Piece, Unreadable, Word};

const OPERATORS: [&str; 12] = [
    ":-", ":=", ":+", ":?", "-", "=", "+", "?", "%%", "%", "##", "#",
];

impl Parser<'_> {
    /// Reads up to one of `delimiters` that is not quoted, or to the end of the text.
    pub fn pieces(&mut self, delimiters: &str, quoted: bool) -> Parsed<Word> {
        let mut word = Word::new();
        while let Some(next) = self.peek().filter(|&c| !delimiters.contains(c)) {
            self.advance(next.len_utf8());
            match next {
                '\\' => match self.peek() {
                    Some('\n') => drop(self.advance(1)),
                    Some(c) if !quoted || "$`\\".contains(c) || delimiters.contains(c) => {
                        push(&mut word, self.advance(c.len_utf8()), true);
                    }
                    _ => push(&mut word, "\\", true),
                },
                '\'' if !quoted => {
                    let end = self.rest.find('\'').ok_or(Unreadable(self.line))?;
                    push(&mut word, self.advance(end), true);
                    self.advance(1);
                }
                '"' if !delimiters.is_empty() => {
                    let inner = self.nested(|parser| parser.pieces("\"", true))?;
                    self.expect("\"")?;
                    if inner.is_empty() {
                        push(&mut word, "", true);
                    }
                    word.extend(inner);
                }
                '`' | '$' => {
                    let part = self.nested(|it| match next {
                        '`' => it.backquoted(quoted),
                        _ => it.expansion(quoted),
                    })?;
                    word.push(Piece { quoted, part });
                }
                _ => push(&mut word, next.encode_utf8(&mut [0; 4]), quoted),
            }
        }
        Ok(word)
    }

    fn backquoted(&mut self, quoted: bool) -> Parsed<Part> {
        let (first, mut text) = (self.line, String::new());
        while !self.eat("`") {
            let escapes = ["\\$", "\\`", "\\\\"]
                .iter()
                .any(|it| self.rest.starts_with(it));
            if escapes || (quoted && self.rest.starts_with("\\\"")) {
                self.advance(1);
            }
            let next = self.peek().ok_or(Unreadable(self.line))?;
            text.push_str(self.advance(next.len_utf8()));
        }
        Parser::new(&text, first, self.depth)
            .whole()
            .map(Part::Output)
    }

    fn expansion(&mut self, quoted: bool) -> Parsed<Part> {
        if self.eat("((") {
            return self.arithmetic();
        }
        if self.eat("(") {
            let list = self.list()?;
            self.expect(")")?;
            return Ok(Part::Output(list));
        }
        let braced = self.eat("{");
        let name = self.parameter(braced);
        if !braced {
            self.require(quoted || !name.is_empty() || !self.rest.starts_with(['\'', '"']))?;
            return Ok(match name.as_str() {
                "" => Part::Text("$".into()),
                _ => Part::Parameter {
                    name,
                    operator: "",
                    word: Word::new(),
                },
            });
        }
        let operator = OPERATORS.into_iter().find(|it| self.eat(it));
        let is_pattern = operator.is_some_and(|it| it.starts_with(['%', '#']));
        let word = self.pieces("}", quoted && !is_pattern)?;
        self.expect("}")?;
        Ok(match operator {
            None if !word.is_empty() => Part::Opaque(word),
            _ => Part::Parameter {
                name,
                operator: operator.unwrap_or_default(),
                word,
            },
        })
    }

    fn parameter(&mut self, braced: bool) -> String {
        let length = match self.peek() {
            Some('@' | '*' | '#' | '?' | '$' | '!' | '-') => 1,
            Some('0'..='9') if !braced => 1,
            _ => self.until(|c| !c.is_ascii_alphanumeric() && c != '_').len(),
        };
        self.advance(length).to_owned()
    }

    fn arithmetic(&mut self) -> Parsed<Part> {
        let (mut word, mut open) = (Word::new(), 2_usize);
        while open > 0 {
            // An assignment in here would change a variable unseen.
            word.extend(self.pieces("()=", true)?);
            if self.eat("(") {
                open += 1;
            } else if !self.eat("==") {
                self.expect(")")?;
                open -= 1;
            }
        }
        Ok(Part::Opaque(word))
    }
}

fn push(word: &mut Word, more: &str, is_quoted: bool) {
    match word.last_mut() {
        Some(Piece {
            quoted,
            part: Part::Text(text),
        }) if *quoted == is_quoted => text.push_str(more),
        _ => word.push(Piece {
            quoted: is_quoted,
            part: Part::Text(more.to_owned()),
        }),
    }
}
