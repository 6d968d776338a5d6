//! This module parses the syntax that systemd's units and networkd's files share.

#[derive(Debug, PartialEq)]
pub struct Setting {
    /// The name has no brackets, and is empty above the first header.
    pub section: String,
    pub key: String,
    pub value: String,
}

/// Returns the settings in the order of the file.
pub fn settings(text: &str) -> Vec<Setting> {
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']));
    let mut joined = String::new();
    for line in lines {
        // A backslash that another escapes does not continue the line.
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        joined.extend(match backslashes % 2 {
            0 => [line, "\n"],
            _ => [&line[..line.len() - 1], " "],
        });
    }
    let (mut settings, mut section) = (Vec::new(), "");
    for line in joined.lines() {
        if let Some(header) = line.strip_prefix('[') {
            section = header.trim_end_matches(']');
        } else if let Some((key, value)) = line.split_once('=') {
            settings.push(Setting {
                section: section.to_owned(),
                key: key.trim().to_owned(),
                value: value.trim().to_owned(),
            });
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_backslash_does_not_continue_a_line() {
        let values: Vec<_> = settings("A=a\\\\\nB=b\\\nc")
            .into_iter()
            .map(|it| it.value)
            .collect();
        assert_eq!(values, ["a\\\\", "b c"]);
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::testing::fuzz::{self, Rng, pick};

    #[test]
    fn settings_are_read_back_however_they_are_laid_out() {
        let input = |random: &mut Rng| {
            let (mut text, mut written) = (String::new(), Vec::new());
            for _ in 0..random.usize(1..4) {
                let mut any = |choices: &[&'static str]| pick(choices, random);
                let (section, key) = (any(&["Unit", "Network"]), any(&["A", "Keep"]));
                let words = [
                    any(&["a", "[b]", "c=d", "é", "#"]),
                    any(&["e", "[f]", "g;", r"h\\"]),
                ];
                let (blank, end) = (any(&["", " ", "\t"]), any(&["\n", "\r\n", "\n\n"]));
                let gap = any(&[" ", "\\\n", "\\\r\n", "\\\n# A=no\n"]);
                let noise = any(&["", "#A=no\n", " ;[No]\n", "# no \\\n", "no\n"]);
                let value = words.join(gap);
                text += &format!(
                    "{end}[{section}]{blank}{end}{noise}{blank}{key}{blank}={blank}{value}{end}"
                );
                written.push(Setting {
                    section: section.into(),
                    key: key.into(),
                    value: words.join(" "),
                });
            }
            (text.trim().to_owned(), written)
        };
        fuzz::run(500, input, |(text, written)| {
            assert_eq!(settings(text), *written);
            true
        });
    }
}
