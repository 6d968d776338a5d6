//! The syntax that systemd's units and networkd's files share.

#[derive(Debug, PartialEq)]
pub struct Setting {
    /// Without its brackets. Empty above the first header.
    pub section: String,
    pub key: String,
    pub value: String,
}

/// In the order of the file.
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
