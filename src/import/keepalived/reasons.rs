//! Explains why a statement of keepalived's has no place in the config.

use super::tree::Statement;
use crate::import::Effect::{self, Differs, Same};

pub const OTHERWISE: &str = "holdfast has no such setting";
pub const WITH_ITS_BLOCK: &str = "the block that it is in is not carried over";

/// Each reason applies to the keywords beside it, and to everything in their blocks.
const REASONS: [(&str, Effect, &str); 20] = [
    (
        "authentication auth_type auth_pass",
        Same,
        "a secret is never copied, and holdfast has no use for this one; secure etcd instead",
    ),
    (
        "virtual_router_id version vrrp_version native_ipv6 mcast_src_ip mcast_dst_ip vrrp_mcast_group4 \
         vrrp_mcast_group6 vrrp_strict strict_mode vrrp_skip_check_adv_addr skip_check_adv_addr unicast_ttl \
         router_id lvs_id check_unicast_src vrrp_check_unicast_src old_unicast_checksum v3_checksum_as_v2 \
         unicast_fault_no_peer lower_prio_no_advert vrrp_lower_prio_no_advert higher_prio_send_advert \
         vrrp_higher_prio_send_advert owner_ignore_adverts vrrp_owner_ignore_adverts vmac_xmit_base \
         disable_local_igmp log_unknown_vrids notify_deleted",
        Same,
        "holdfast elects through etcd, not by VRRP",
    ),
    (
        "advert_int down_timer_adverts vrrp_down_timer_adverts",
        Same,
        "[cluster] takeover decides how soon a dead holder is replaced",
    ),
    (
        "accept vrrp_iptables vrrp_ipsets nftables nftables_priority nftables_ifindex nftables_counters",
        Same,
        "the holder accepts packets for a VIP, and needs no firewall rules",
    ),
    (
        "promote_secondaries dynamic_interfaces linkbeat_use_polling linkbeat_interfaces init_fail",
        Same,
        "holdfast needs no setting for this",
    ),
    (
        "default_interface",
        Same,
        "keepalived uses it for static addresses only",
    ),
    (
        "debug process_names process_name vrrp_process_name max_auto_priority min_auto_priority_delay vrrp_priority \
         vrrp_no_swap vrrp_rt_priority vrrp_cpu_affinity vrrp_rlimit_rttime vrrp_rlimit_rtime kernel_rx_buf_size \
         vrrp_rx_bufs_policy vrrp_rx_bufs_multiplier vrrp_netlink_cmd_rcv_bufs vrrp_netlink_cmd_rcv_bufs_force \
         vrrp_netlink_monitor_rcv_bufs vrrp_netlink_monitor_rcv_bufs_force use_pid_dir child_wait_time",
        Same,
        "it tunes keepalived's own process",
    ),
    (
        "use_ipvlan vrf net_namespace",
        Differs,
        "holdfast puts the addresses on the interface itself, in the node's own namespace",
    ),
    (
        "virtual_server virtual_server_group",
        Differs,
        "holdfast balances no load; keep keepalived for this",
    ),
    (
        "lvs_sync_daemon lvs_sync_daemon_interface lvs_flush lvs_flush_on_stop lvs_flush_onstop lvs_timeouts",
        Same,
        "the file has no virtual_server for it to act on",
    ),
    (
        "static_ipaddress static_routes static_rules",
        Differs,
        "it does not move; put it in the node's network settings",
    ),
    (
        "notification_email notification_email_from smtp_server smtp_connect_timeout smtp_helo_name no_email_faults \
         smtp_alert smtp_alert_vrrp smtp_alert_checker",
        Same,
        "holdfast sends no mail",
    ),
    (
        "vrrp_script vrrp_track_process vrrp_track_file track_file",
        Same,
        "no instance that is carried over tracks it",
    ),
    (
        "garp_master_delay garp_master_repeat garp_master_refresh garp_master_refresh_repeat garp_lower_prio_delay \
         garp_lower_prio_repeat vrrp_garp_master_delay vrrp_garp_master_repeat vrrp_garp_master_refresh \
         vrrp_garp_master_refresh_repeat vrrp_garp_lower_prio_delay vrrp_garp_lower_prio_repeat vrrp_garp_interval \
         vrrp_gna_interval vrrp_min_garp garp_group",
        Same,
        "the holder announces at once, and then as often as announce_every in [cluster] says",
    ),
    (
        "dont_track_primary",
        Differs,
        "a node always gives the VIP up when its interface is down; see `debounce`",
    ),
    (
        "track_bfd bfd_instance",
        Differs,
        "holdfast speaks no BFD; see the `neighbour` check",
    ),
    (
        "enable_traps enable_snmp_vrrp enable_snmp_keepalived enable_snmp_rfc enable_snmp_rfcv2 enable_snmp_rfcv3 \
         snmp_socket enable_dbus",
        Differs,
        "holdfast has no SNMP or D-Bus interface; see [metrics]",
    ),
    (
        "notify_fifo notify_fifo_script vrrp_notify_fifo vrrp_notify_fifo_script notify_priority_changes \
         vrrp_notify_priority_changes notify_master_rx_lower_pri startup_script shutdown_script",
        Differs,
        "holdfast has no such event or channel; see [[vip.hook]] and `holdfast status --watch`",
    ),
    (
        "vrrp_startup_delay",
        Differs,
        "a node takes part as soon as it is eligible; see `failback_after`",
    ),
    ("", Same, "this brace belongs to nothing"),
];
const SHORT_KEYWORDS: &str = "interface priority nopreempt preempt notify script interval timeout weight rise fall \
    group process file protocol state user script_user use_vmac no_accept";

pub fn for_keyword(keyword: &str) -> Option<(Effect, &'static str)> {
    let listed = |keywords: &str| keywords.split(' ').any(|it| it == keyword);
    REASONS
        .iter()
        .find(|(keywords, ..)| listed(keywords))
        .map(|&(_, effect, reason)| (effect, reason))
}

/// Tells whether a statement outside any block is text that keepalived cannot read.
pub fn is_stray(statement: &Statement) -> bool {
    const SETTINGS: [&str; 3] = ["instance", "net_namespace_ipvs", "namespace_with_ipsets"];
    let keyword = statement.keyword();
    !statement.has_block && !SETTINGS.contains(&keyword) && label(keyword, "").is_empty()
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
