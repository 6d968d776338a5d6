//! Explains why a statement of keepalived's has no place in the config.

pub const OTHERWISE: &str = "holdfast has no such setting";
pub const WITH_ITS_BLOCK: &str = "the block that it is in is not carried over";

/// Each reason applies to the keywords beside it, and to everything in their blocks.
const REASONS: [(&str, &str); 14] = [
    (
        "authentication auth_type auth_pass",
        "a secret is never copied, and holdfast has no use for this one; secure etcd instead",
    ),
    (
        "virtual_router_id version vrrp_version native_ipv6 mcast_src_ip vrrp_mcast_group4 vrrp_mcast_group6 vrrp_strict \
         vrrp_skip_check_adv_addr unicast_ttl router_id",
        "holdfast elects through etcd, not by VRRP",
    ),
    (
        "advert_int",
        "[cluster] takeover decides how soon a dead holder is replaced",
    ),
    ("state", "the election decides who starts as the holder"),
    (
        "use_vmac vmac_xmit_base use_ipvlan",
        "holdfast has no virtual MAC; it announces the holder's own",
    ),
    (
        "virtual_server virtual_server_group lvs_sync_daemon lvs_sync_daemon_interface",
        "holdfast balances no load; keep keepalived for this, with no vrrp_instance",
    ),
    (
        "virtual_routes virtual_rules",
        "holdfast moves only addresses; have a [[vip.hook]] ask a privileged service for this",
    ),
    (
        "static_ipaddress static_routes static_rules",
        "put it in the node's network settings",
    ),
    (
        "notification_email notification_email_from smtp_server smtp_connect_timeout smtp_alert",
        "holdfast sends no mail; use a [[vip.hook]] or [metrics]",
    ),
    (
        "user script_user enable_script_security",
        "checks and hooks run as the user holdfast",
    ),
    (
        "vrrp_script vrrp_track_process vrrp_track_file track_file",
        "no instance that is carried over tracks it in a way that holdfast can",
    ),
    (
        "garp_master_delay garp_master_repeat garp_master_refresh garp_master_refresh_repeat vrrp_garp_interval vrrp_gna_interval",
        "see announce_every in [cluster]",
    ),
    (
        "global_defs",
        "holdfast has no counterpart of keepalived's global settings",
    ),
    ("", "this brace belongs to nothing"),
];
const SHORT_KEYWORDS: &str = "interface priority nopreempt preempt notify script interval timeout weight rise fall \
    group process file accept debug protocol";

pub fn for_keyword(keyword: &str) -> Option<&'static str> {
    let listed = |keywords: &str| keywords.split(' ').any(|it| it == keyword);
    REASONS
        .iter()
        .find(|(keywords, _)| listed(keywords))
        .map(|(_, reason)| *reason)
}

/// Returns the prefix that names a statement in a note. A word is repeated only if it is evidently
/// a keyword, since any other could be a secret.
pub fn label(keyword: &str, parent: &str) -> String {
    let is_known = |word: &str| {
        !word.is_empty()
            && (for_keyword(word).is_some() || SHORT_KEYWORDS.split(' ').any(|it| it == word))
    };
    let families = [
        "vrrp_", "virtual_", "track_", "notify_", "unicast_", "preempt_", "real_", "lvs_", "lb_",
        "net_",
    ];
    let is_evident = |word: &str| {
        is_known(word)
            || (families.iter().any(|it| word.starts_with(it))
                && word.chars().all(|c| c.is_ascii_lowercase() || c == '_'))
    };
    match (keyword, parent) {
        _ if is_evident(keyword)
            && (parent != "authentication" || keyword.starts_with("auth_")) =>
        {
            format!("{keyword}: ")
        }
        _ if is_evident(parent) => format!("in {parent}: "),
        _ => String::new(),
    }
}
