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
    let joined = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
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
