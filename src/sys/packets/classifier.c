// This tc classifier silences an address once its deadline has passed. Until then it answers for
// the address with its virtual MAC, if it has one. The same programs run on every interface, and the
// class id of each filter gives that interface's role.
//
// It includes no header, so clang alone builds it. Its loader lacks CAP_PERFMON, which makes the
// verifier of Linux 6.1 strict: packets are read only through helpers, and `struct scratch` says how
// the stack must be used.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BIG_ENDIAN_16(value) __builtin_bswap16(value)
#define SIDE_BY_SIDE(first, second) ((u64)(second) << 32 | (first))
#else
#define BIG_ENDIAN_16(value) (value)
#define SIDE_BY_SIDE(first, second) ((u64)(first) << 32 | (second))
#endif

// These numbers and the start of `struct __sk_buff` are the kernel's stable interface.
enum { TC_ACT_UNSPEC = -1, TC_ACT_SHOT = 2 };
enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_ARRAY = 2, BPF_F_NO_PREALLOC = 1 };
enum { BPF_HDR_START_NET = 1 };
enum { PACKET_HOST = 0, PACKET_OTHERHOST = 3 };

struct __sk_buff {
	u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto, priority;
	u32 ingress_ifindex, ifindex, tc_index, cb[5], hash, tc_classid;
};

// `Role` in tc.rs explains these.
enum { ROLE_HOME = 0, ROLE_HOME_WITHOUT_MAC = 1, ROLE_OTHER = 2 };

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const skb_store_bytes)(void *skb, u32 offset, const void *from, u32 length,
				     u64 flags) = (void *)9;
static long (*const l4_csum_replace)(void *skb, u32 offset, u64 from, u64 to, u64 size) = (void *)11;
static long (*const skb_change_type)(void *skb, u32 type) = (void *)32;
static long (*const skb_load_bytes)(const void *skb, u32 offset, void *to, u32 length) = (void *)26;
static long (*const skb_pull_data)(void *skb, u32 length) = (void *)39;
static long (*const skb_load_bytes_relative)(const void *skb, u32 offset, void *to, u32 length,
					     u32 start) = (void *)68;
static u64 (*const ktime_get_boot_ns)(void) = (void *)125;

enum { ETH_HLEN = 14, ETH_P_IP = 0x0800, ETH_P_ARP = 0x0806, ETH_P_IPV6 = 0x86dd };
enum { ETH_ALEN = 6, ETH_SOURCE = 6, VLAN_VID_MASK = 0x0fff, IPPROTO_ICMPV6 = 58 };
enum { NEIGHBOUR_SOLICITATION = 135, NEIGHBOUR_ADVERTISEMENT = 136 };
enum { SOURCE_MAC_OPTION = 1, TARGET_MAC_OPTION = 2 };

// These are offsets from the start of the network header.
enum { ARP_SENDER_MAC = 8, ARP_SENDER = 14, IPV4_SOURCE = 12, IPV4_DESTINATION = 16 };
enum { IPV6_SOURCE = 8, IPV6_DESTINATION = 24, ICMPV6_TYPE = 40, ICMPV6_CHECKSUM = 42 };
enum { ADVERTISED_TARGET = 48, FIRST_OPTION = 64 };

// Every field that is read lies within this many bytes of the start of a frame.
enum { HEADERS_LENGTH = 128 };

// An IPv4 address takes its IPv4-mapped form.
struct address {
	u64 halves[2];
};

struct ipv6_start {
	u8 version, flow[3], length[2], next_header, hop_limit;
	struct address source;
};

// The MAC is in the first three words, and the last is zero.
struct mac {
	u16 words[4];
};

struct mac_option {
	u8 type, length;
	u16 words[3];
};

// Frames for a virtual MAC are this node's until the deadline, unless the address is closed first.
struct tenure {
	struct address address;
	u64 deadline;
};

// Linux 6.1 lets nothing change a part of eight bytes in which the program has stored anything but
// zero, and recent kernels let nothing read bytes to which it has not stored. So all of this starts
// as zero. Then the program stores only to `mapped`, in whole halves, and helpers write to the rest.
struct scratch {
	volatile struct address mapped;
	struct address ipv6;
	struct ipv6_start header;
	struct mac destination;
	struct mac_option option;
	u32 ipv4;
	u8 type;
};

static const union {
	u8 bytes[4];
	u32 word;
} MAPPED_PREFIX = { { 0, 0, 0xff, 0xff } };

struct map {
	u32 type, key_size, value_size, max_entries, flags;
};

// This gives the slot of each address that is fenced.
struct map members SECTION("maps") = {
	.type = BPF_MAP_TYPE_HASH,
	.key_size = sizeof(struct address),
	.value_size = sizeof(u32),
	.max_entries = 1024,
};

// This gives each slot's deadline in nanoseconds of CLOCK_BOOTTIME. It starts as zero.
struct map deadlines SECTION("maps") = {
	.type = BPF_MAP_TYPE_ARRAY,
	.key_size = sizeof(u32),
	.value_size = sizeof(u64),
	.max_entries = 257,
};

// This gives the time by which the kernel will have removed each address. There is room for those of
// an earlier config too.
struct map expiries SECTION("maps") = {
	.type = BPF_MAP_TYPE_HASH,
	.key_size = sizeof(struct address),
	.value_size = sizeof(u64),
	.max_entries = 2048,
	.flags = BPF_F_NO_PREALLOC,
};

// This gives the virtual MAC of each address that has one.
struct map macs SECTION("maps") = {
	.type = BPF_MAP_TYPE_HASH,
	.key_size = sizeof(struct address),
	.value_size = sizeof(struct mac),
	.max_entries = 1024,
	.flags = BPF_F_NO_PREALLOC,
};

struct map tenures SECTION("maps") = {
	.type = BPF_MAP_TYPE_HASH,
	.key_size = sizeof(struct mac),
	.value_size = sizeof(struct tenure),
	.max_entries = 1024,
	.flags = BPF_F_NO_PREALLOC,
};

char license_name[] SECTION("license") = "Apache-2.0";

INLINE int is_closed(const volatile struct address *address)
{
	const u32 *slot = map_lookup_elem(&members, (const void *)address);
	if (!slot)
		return 0;
	const u64 *deadline = map_lookup_elem(&deadlines, slot);
	return !deadline || ktime_get_boot_ns() >= *deadline;
}

// Once the kernel has removed an address, what the other interfaces see of it is on its way to or from
// the next holder, as when this node routes for containers.
INLINE int is_closed_here(const struct __sk_buff *skb, const volatile struct address *address)
{
	if (!is_closed(address))
		return 0;
	if (skb->tc_classid != ROLE_OTHER)
		return 1;
	const u64 *expiry = map_lookup_elem(&expiries, (const void *)address);
	return expiry && ktime_get_boot_ns() < *expiry;
}

INLINE const volatile struct address *loaded_ipv4(struct scratch *at)
{
	at->mapped.halves[0] = 0;
	at->mapped.halves[1] = SIDE_BY_SIDE(MAPPED_PREFIX.word, at->ipv4);
	return &at->mapped;
}

// Reads from the network header, whether or not the link has a header of its own before it.
INLINE int load(struct __sk_buff *skb, u32 offset, void *to, u32 length)
{
	if (skb_load_bytes_relative(skb, offset, to, length, BPF_HDR_START_NET) == 0)
		return 1;
	// That helper sees only the linear part of a packet, where a driver need not put the headers.
	u32 available = skb->len;
	skb_pull_data(skb, available < HEADERS_LENGTH ? available : HEADERS_LENGTH);
	return skb_load_bytes_relative(skb, offset, to, length, BPF_HDR_START_NET) == 0;
}

// A packet socket misplaces the network header on a VLAN that is tagged in software. So a frame
// that the helper may have sent is read from the end of its Ethernet header.
INLINE int load_framed(struct __sk_buff *skb, u32 offset, void *to, u32 length)
{
	return skb_load_bytes(skb, ETH_HLEN + offset, to, length) == 0;
}

INLINE int is_ipv4_closed(struct __sk_buff *skb, u32 offset, struct scratch *at)
{
	return load(skb, offset, &at->ipv4, sizeof at->ipv4) && is_closed_here(skb, loaded_ipv4(at));
}

INLINE int is_ipv6_closed(struct __sk_buff *skb, u32 offset, struct scratch *at)
{
	return load(skb, offset, &at->ipv6, sizeof at->ipv6) && is_closed_here(skb, &at->ipv6);
}

// A request teaches its sender's address to the neighbours, just as a reply does.
INLINE int is_arp_sender_closed(struct __sk_buff *skb, struct scratch *at)
{
	return load_framed(skb, ARP_SENDER, &at->ipv4, sizeof at->ipv4) && is_closed(loaded_ipv4(at));
}

INLINE int is_ipv6_sender_closed(struct __sk_buff *skb, struct scratch *at)
{
	struct ipv6_start *header = &at->header;
	if (!load(skb, 0, header, sizeof *header) || header->version >> 4 != 6)
		return load_framed(skb, 0, header, sizeof *header) && is_closed_here(skb, &header->source);
	if (is_closed_here(skb, &header->source))
		return 1;
	return header->next_header == IPPROTO_ICMPV6 && load(skb, ICMPV6_TYPE, &at->type, 1) &&
	       at->type == NEIGHBOUR_ADVERTISEMENT && is_ipv6_closed(skb, ADVERTISED_TARGET, at);
}

// The kernel would discard a frame for a MAC that is not the interface's own.
INLINE void accept_virtual_mac(struct __sk_buff *skb, struct scratch *at)
{
	if (skb_load_bytes(skb, 0, &at->destination, ETH_ALEN) != 0)
		return;
	const struct tenure *tenure = map_lookup_elem(&tenures, &at->destination);
	if (tenure && ktime_get_boot_ns() < tenure->deadline && !is_closed(&tenure->address))
		skb_change_type(skb, PACKET_HOST);
}

// `is_arp_sender_closed` has loaded the sender's address.
INLINE void put_virtual_mac_in_arp(struct __sk_buff *skb, struct scratch *at)
{
	const struct mac *mac = map_lookup_elem(&macs, (const void *)&at->mapped);
	if (!mac)
		return;
	skb_store_bytes(skb, ETH_SOURCE, mac, ETH_ALEN, 0);
	skb_store_bytes(skb, ETH_HLEN + ARP_SENDER_MAC, mac, ETH_ALEN, 0);
}

// `is_ipv6_sender_closed` has loaded the header. A solicitation teaches its source's MAC, and an
// advertisement its target's.
INLINE void put_virtual_mac_in_discovery(struct __sk_buff *skb, struct scratch *at)
{
	if (at->header.next_header != IPPROTO_ICMPV6 || !load_framed(skb, ICMPV6_TYPE, &at->type, 1))
		return;
	if (at->type != NEIGHBOUR_SOLICITATION && at->type != NEIGHBOUR_ADVERTISEMENT)
		return;
	u32 subject = at->type == NEIGHBOUR_SOLICITATION ? IPV6_SOURCE : ADVERTISED_TARGET;
	if (!load_framed(skb, subject, &at->ipv6, sizeof at->ipv6))
		return;
	const struct mac *mac = map_lookup_elem(&macs, &at->ipv6);
	if (!mac)
		return;
	skb_store_bytes(skb, ETH_SOURCE, mac, ETH_ALEN, 0);
	if (!load_framed(skb, FIRST_OPTION, &at->option, sizeof at->option))
		return;
	if (at->option.type != SOURCE_MAC_OPTION && at->option.type != TARGET_MAC_OPTION)
		return;
	const u32 checksum = ETH_HLEN + ICMPV6_CHECKSUM;
	l4_csum_replace(skb, checksum, at->option.words[0], mac->words[0], sizeof(u16));
	l4_csum_replace(skb, checksum, at->option.words[1], mac->words[1], sizeof(u16));
	l4_csum_replace(skb, checksum, at->option.words[2], mac->words[2], sizeof(u16));
	skb_store_bytes(skb, ETH_HLEN + FIRST_OPTION + 2, mac, ETH_ALEN, 0);
}

// A tagged frame is only passing through on its way to or from a VLAN, which is another link. The
// VLAN id zero carries nothing but a priority.
INLINE int is_on_another_link(const struct __sk_buff *skb)
{
	return skb->vlan_present && (skb->vlan_tci & VLAN_VID_MASK);
}

// TC_ACT_UNSPEC hands the packet to the next filter.
INLINE int verdict(int is_dropped)
{
	return is_dropped ? TC_ACT_SHOT : TC_ACT_UNSPEC;
}

SECTION("classifier/ingress") int holdfast_in(struct __sk_buff *skb)
{
	struct scratch scratch = {};
	if (is_on_another_link(skb))
		return TC_ACT_UNSPEC;
	if (skb->pkt_type == PACKET_OTHERHOST && skb->tc_classid == ROLE_HOME)
		accept_virtual_mac(skb, &scratch);
	switch (skb->protocol) {
	case BIG_ENDIAN_16(ETH_P_IP):
		return verdict(is_ipv4_closed(skb, IPV4_DESTINATION, &scratch));
	case BIG_ENDIAN_16(ETH_P_IPV6):
		return verdict(is_ipv6_closed(skb, IPV6_DESTINATION, &scratch));
	default:
		return TC_ACT_UNSPEC;
	}
}

SECTION("classifier/egress") int holdfast_out(struct __sk_buff *skb)
{
	struct scratch scratch = {};
	if (is_on_another_link(skb))
		return TC_ACT_UNSPEC;
	switch (skb->protocol) {
	case BIG_ENDIAN_16(ETH_P_IP):
		return verdict(is_ipv4_closed(skb, IPV4_SOURCE, &scratch));
	case BIG_ENDIAN_16(ETH_P_IPV6):
		if (is_ipv6_sender_closed(skb, &scratch))
			return TC_ACT_SHOT;
		if (skb->tc_classid == ROLE_HOME)
			put_virtual_mac_in_discovery(skb, &scratch);
		return TC_ACT_UNSPEC;
	case BIG_ENDIAN_16(ETH_P_ARP):
		if (is_arp_sender_closed(skb, &scratch))
			return TC_ACT_SHOT;
		if (skb->tc_classid == ROLE_HOME)
			put_virtual_mac_in_arp(skb, &scratch);
		return TC_ACT_UNSPEC;
	default:
		return TC_ACT_UNSPEC;
	}
}
