//! Splits a script's line into words. keepalived's rules are not a shell's: a backslash works the
//! same within either kind of quote, and knows C's escapes.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Clone, Copy, PartialEq)]
pub enum Escapes {
    /// A backslash protects the next character, and both stay in the word.
    Kept,
    Replaced,
}

/// Returns `None` if a quote or an escape is not finished.
pub fn words(text: &str, escapes: Escapes) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        if quote.is_none() && character.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match character {
            '\\' if escapes == Escapes::Kept => word.extend(['\\', characters.next()?]),
            '\\' => word.push(escaped(&mut characters)?),
            '"' | '\'' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => word.push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// Reads what follows a backslash. A byte beyond ASCII gives `None`, as a config has only text.
fn escaped(rest: &mut Peekable<Chars>) -> Option<char> {
    let first = rest.next()?;
    let has_digit = rest.peek().is_some_and(char::is_ascii_hexdigit);
    let mut number = |start: u32, radix: u32| {
        let digits = std::iter::from_fn(|| rest.next_if(|c| c.is_digit(radix))?.to_digit(radix));
        let code = digits.take(2).fold(start, |code, it| code * radix + it);
        char::from_u32(code).filter(char::is_ascii)
    };
    Some(match first {
        'x' if has_digit => number(0, 16)?,
        '0'..='7' => number(first.to_digit(8)?, 8)?,
        'c' => rest.next().map_or('c', |it| char::from(it as u8 & 0x1f)),
        'a' => '\x07',
        'b' => '\x08',
        'E' => '\x1b',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        other => other,
    })
}
