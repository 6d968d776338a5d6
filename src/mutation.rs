//! Seeded damage to a text, for the tests of parsers.

/// Makes a few random edits, some of which insert one of `tokens`.
pub fn mutate(text: &str, tokens: &[&str], random: &mut fastrand::Rng) -> String {
    let mut text: Vec<char> = text.chars().collect();
    for _ in 0..random.usize(1..6) {
        let from = random.usize(..=text.len());
        let span = from..text.len().min(from + random.usize(..40));
        let at = random.usize(..=text.len());
        match random.u8(..6) {
            0 => drop(text.drain(span)),
            1 => drop(text.splice(at..at, text[span].to_vec())),
            2 => text.insert(at, random.char(..)),
            3 => drop(text.splice(
                at..at,
                tokens[random.usize(..tokens.len())].repeat(200).chars(),
            )),
            _ => drop(text.splice(at..at, tokens[random.usize(..tokens.len())].chars())),
        }
    }
    text.into_iter().collect()
}
