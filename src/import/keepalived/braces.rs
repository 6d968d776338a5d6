//! Finds the braces that keepalived reads otherwise than their author did.
//!
//! keepalived knows a block by its keyword, and a brace only as a word in its proper place. After a
//! slip it takes the lines that follow for another block's, and carries on.

use super::tree::Statement;

/// These blocks have settings, and their braces must end and begin a line.
const SETTINGS: &str = "global_defs vrrp_instance vrrp_sync_group vrrp_script vrrp_track_process track_file \
    vrrp_track_file authentication garp_group track_group bfd_instance";
/// These blocks have entries, which may share a line with a brace.
const LISTS: [(&str, &str); 6] = [
    (
        "",
        "static_ipaddress static_routes static_rules linkbeat_interfaces interface_up_down_delays",
    ),
    ("global_defs", "notification_email"),
    (
        "vrrp_instance",
        "virtual_ipaddress virtual_ipaddress_excluded virtual_routes virtual_rules unicast_peer \
         track_interface track_script track_file track_process track_bfd",
    ),
    (
        "vrrp_sync_group",
        "group track_interface track_script track_file track_process track_bfd",
    ),
    ("garp_group", "interfaces"),
    ("track_group", "group"),
];

/// Reports each such place in the block of `owner`.
pub fn review(owner: &Statement) {
    let is_root = owner.words.is_empty();
    for statement in owner.block.iter().filter(|it| !it.words.is_empty()) {
        let is_in = |keywords: &str| keywords.split(' ').any(|it| it == statement.keyword());
        let is_list = LISTS
            .iter()
            .any(|(parent, keywords)| *parent == owner.keyword() && is_in(keywords));
        let has_settings = match statement.keyword() {
            "authentication" => owner.keyword() == "vrrp_instance",
            _ => is_root && is_in(SETTINGS),
        };
        let braces = &statement.braces;
        let slip = match (is_list || has_settings, statement.has_block) {
            (false, true) if !is_root => {
                "it opens no block here, so its closing brace ends another"
            }
            (false, _) => continue,
            (true, false) => "its opening brace is missing",
            _ if braces.is_joined && statement.words.len() == 1 => {
                "its opening brace needs a space before it"
            }
            _ if braces.is_followed || (has_settings && braces.shares_a_line) => {
                "one of its braces shares a line with a setting"
            }
            _ => "",
        };
        if !slip.is_empty() {
            statement.warn(&format!(
                "{slip}; keepalived misreads the lines that follow, and the config has them as they were meant"
            ));
        }
        if has_settings {
            review(statement);
        }
    }
}
