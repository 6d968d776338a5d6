//! This module keeps the table `arp holdfast` in nftables. Unlike a tc filter, it also applies to an
//! interface that appears later.
//!
//! The table has no deadline. Each transaction makes `nft` and `iptables` begin their listings again,
//! so one for every beat could keep them from ever finishing. Its rules are all of a kind that `nft`
//! can print and read back, or else a saved ruleset would fail to load.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Ipv4Addr;

use nix::libc::{
    ARPOP_REQUEST, IFNAMSIZ, NF_ACCEPT, NF_ARP_OUT, NF_DROP, NFNL_MSG_BATCH_BEGIN,
    NFNL_MSG_BATCH_END, NFNL_SUBSYS_NFTABLES, NFPROTO_ARP, NFT_CMP_EQ, NFT_CMP_NEQ, NFT_GOTO,
    NFT_META_OIF, NFT_META_OIFNAME, NFT_MSG_DELTABLE, NFT_MSG_GETRULE, NFT_MSG_NEWCHAIN,
    NFT_MSG_NEWRULE, NFT_MSG_NEWTABLE, NFT_PAYLOAD_NETWORK_HEADER, NFT_REG_1, NFT_REG_VERDICT,
};
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::packet_core::{
    DecodeError, DefaultNla, Emitable, NLA_F_NESTED, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE,
    NLM_F_DUMP, NetlinkDeserializable, NetlinkHeader, NetlinkPayload, NetlinkSerializable,
};
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use crate::sys::netlink::{Netlink, encode};

/// A policy says by which interfaces ARP may leave that names a VIP as its sender.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// If this is empty, there is no table.
    pub senders: BTreeMap<Ipv4Addr, Sender>,
    /// It may leave by the interfaces with these indexes.
    pub open: BTreeSet<u32>,
    /// By any other, a reply is dropped, and a request names this address instead, or else none. The
    /// kernel needs the answer to that request for a packet that it routes there from the VIP.
    pub stand_in: Option<Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sender {
    /// It may always leave by the interface of this name.
    pub home: String,
    /// It may not leave by the open ones.
    pub stays_home: bool,
}

#[derive(Default)]
pub struct Table {
    /// This stays open because closing it can take milliseconds.
    socket: Option<Netlink>,
    /// The kernel listed these rules after this policy was written.
    written: Option<(Policy, Vec<Message>)>,
}

const TABLE: &str = "holdfast";
const OUTPUT: &str = "output";
const AWAY: &str = "away";
const REFUSED: &str = "refused";

/// These are offsets in an ARP packet for IPv4 over Ethernet.
const OPERATION: i32 = 6;
const SENDER: i32 = 14;
/// `nft` prints an index as its interface's name, and cannot load that while the interface is absent.
/// No interface has this bit in its index, so an index that is compared with it set stays a number.
const UNNAMED: u32 = 1 << 30;

/// The kernel's header `nf_tables.h` numbers these attributes, and those of each expression below.
const NAME_OF_TABLE: u16 = 1;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;

/// This is a message of nftables about the family `arp`, or one end of a transaction.
#[derive(Clone, PartialEq)]
struct Message {
    kind: u16,
    attributes: Vec<u8>,
}

impl Table {
    /// Returns whether the rules are no longer those that were written. The next write restores them.
    pub fn was_changed(&mut self) -> bool {
        let Some((policy, listed)) = self.written.take() else {
            return false;
        };
        let is_intact = self.list().is_ok_and(|it| it == listed);
        self.written = is_intact.then_some((policy, listed));
        !is_intact
    }

    /// Replaces the table atomically, unless it has this policy already.
    pub fn write(&mut self, policy: Policy) -> io::Result<()> {
        if self.written.as_ref().is_some_and(|it| it.0 == policy) {
            return Ok(());
        }
        self.written = None;
        // A table must exist to be deleted.
        let mut changes = vec![
            Message::new(NFT_MSG_NEWTABLE, &[]),
            Message::new(NFT_MSG_DELTABLE, &[]),
        ];
        if policy.senders.is_empty() {
            // A kernel with no nftables has no table either.
            if self.list().is_ok_and(|it| !it.is_empty()) {
                self.commit(changes)?;
            }
            return Ok(());
        }
        let rules = policy.rules();
        let count = rules.len();
        let hook = nested(CHAIN_HOOK, &[number(1, NF_ARP_OUT), number(2, 0)]);
        changes.extend([
            Message::new(NFT_MSG_NEWTABLE, &[]),
            Message::new(NFT_MSG_NEWCHAIN, &[text(CHAIN_NAME, OUTPUT), hook]),
            Message::new(NFT_MSG_NEWCHAIN, &[text(CHAIN_NAME, AWAY)]),
            Message::new(NFT_MSG_NEWCHAIN, &[text(CHAIN_NAME, REFUSED)]),
        ]);
        changes.extend(rules);
        self.commit(changes)?;
        let listed = self.list()?;
        if listed.len() != count {
            return Err(io::Error::other("another program keeps changing it"));
        }
        self.written = Some((policy, listed));
        Ok(())
    }

    fn list(&mut self) -> io::Result<Vec<Message>> {
        self.ask(&encode(Message::new(NFT_MSG_GETRULE, &[]), NLM_F_DUMP, 0))
    }

    fn commit(&mut self, changes: Vec<Message>) -> io::Result<()> {
        let end = |kind: i32| Message {
            kind: kind as u16,
            attributes: Vec::new(),
        };
        let mut bytes = encode(end(NFNL_MSG_BATCH_BEGIN), 0, 0);
        let last = changes.len() - 1;
        for (position, change) in changes.into_iter().enumerate() {
            let acknowledge = if position == last { NLM_F_ACK } else { 0 };
            let create = match i32::from(change.kind as u8) {
                NFT_MSG_DELTABLE => 0,
                _ => NLM_F_CREATE | NLM_F_APPEND,
            };
            bytes.extend(encode(change, create | acknowledge, 0));
        }
        bytes.extend(encode(end(NFNL_MSG_BATCH_END), 0, 0));
        self.ask(&bytes).map(drop)
    }

    /// The kernel reports any failure before it acknowledges the last part of a request. More can
    /// follow a failure, so that ends the socket.
    fn ask(&mut self, request: &[u8]) -> io::Result<Vec<Message>> {
        let open = || Netlink::open_for(NETLINK_NETFILTER);
        let socket = self.socket.take().map_or_else(open, Ok)?;
        // A transaction is one datagram. A container may not raise this, and a large one then fails.
        let _ = setsockopt(&socket.0, sockopt::SndBufForce, &request.len().max(1 << 16));
        socket.0.send(request, 0)?;
        let mut records = Vec::new();
        socket.receive(|reply| match reply.payload {
            NetlinkPayload::InnerMessage(record) => {
                records.push(record);
                Ok(false)
            }
            NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
            _ => Ok(true),
        })?;
        self.socket = Some(socket);
        Ok(records)
    }
}

impl Policy {
    fn rules(&self) -> Vec<Message> {
        let mut rules = Vec::new();
        for (address, sender) in &self.senders {
            let mut home = sender.home.clone().into_bytes();
            home.resize(IFNAMSIZ, 0);
            rules.push(rule(
                OUTPUT,
                &[
                    load_packet(SENDER, 4),
                    compare(NFT_CMP_EQ, &address.octets()),
                    load_meta(NFT_META_OIFNAME),
                    compare(NFT_CMP_NEQ, &home),
                    go_to(if sender.stays_home { REFUSED } else { AWAY }),
                ],
            ));
        }
        for index in &self.open {
            rules.push(rule(
                AWAY,
                &[
                    load_meta(NFT_META_OIF),
                    set_bits(UNNAMED),
                    compare(NFT_CMP_EQ, &(index | UNNAMED).to_ne_bytes()),
                    verdict(&[number(1, NF_ACCEPT)]),
                ],
            ));
        }
        let stand_in = self.stand_in.unwrap_or(Ipv4Addr::UNSPECIFIED);
        rules.extend([
            rule(AWAY, &[go_to(REFUSED)]),
            rule(
                REFUSED,
                &[
                    load_packet(OPERATION, 2),
                    compare(NFT_CMP_EQ, &ARPOP_REQUEST.to_be_bytes()),
                    load_value(&stand_in.octets()),
                    store_packet(SENDER, 4),
                    verdict(&[number(1, NF_ACCEPT)]),
                ],
            ),
            rule(REFUSED, &[verdict(&[number(1, NF_DROP)])]),
        ]);
        rules
    }
}

fn rule(chain: &str, expressions: &[DefaultNla]) -> Message {
    let fields = [
        text(RULE_CHAIN, chain),
        nested(RULE_EXPRESSIONS, expressions),
    ];
    Message::new(NFT_MSG_NEWRULE, &fields)
}

fn load_packet(offset: i32, length: i32) -> DefaultNla {
    const DESTINATION_REGISTER: u16 = 1;
    payload(DESTINATION_REGISTER, offset, length)
}

fn store_packet(offset: i32, length: i32) -> DefaultNla {
    const SOURCE_REGISTER: u16 = 5;
    payload(SOURCE_REGISTER, offset, length)
}

fn payload(register: u16, offset: i32, length: i32) -> DefaultNla {
    let register = number(register, NFT_REG_1);
    let base = number(2, NFT_PAYLOAD_NETWORK_HEADER);
    let fields = [register, base, number(3, offset), number(4, length)];
    expression("payload", &fields)
}

fn load_value(bytes: &[u8]) -> DefaultNla {
    expression("immediate", &[number(1, NFT_REG_1), value(2, bytes)])
}

fn load_meta(key: i32) -> DefaultNla {
    expression("meta", &[number(1, NFT_REG_1), number(2, key)])
}

fn set_bits(bits: u32) -> DefaultNla {
    let (source, destination, length) = (number(1, NFT_REG_1), number(2, NFT_REG_1), number(3, 4));
    let (mask, xor) = (
        value(4, &(!bits).to_ne_bytes()),
        value(5, &bits.to_ne_bytes()),
    );
    expression("bitwise", &[source, destination, length, mask, xor])
}

fn compare(operator: i32, with: &[u8]) -> DefaultNla {
    expression(
        "cmp",
        &[number(1, NFT_REG_1), number(2, operator), value(3, with)],
    )
}

fn go_to(chain: &str) -> DefaultNla {
    verdict(&[number(1, NFT_GOTO), text(2, chain)])
}

fn verdict(fields: &[DefaultNla]) -> DefaultNla {
    let data = nested(2, &[nested(2, fields)]);
    expression("immediate", &[number(1, NFT_REG_VERDICT), data])
}

fn expression(name: &str, fields: &[DefaultNla]) -> DefaultNla {
    nested(1, &[text(1, name), nested(2, fields)])
}

fn value(kind: u16, bytes: &[u8]) -> DefaultNla {
    nested(kind, &[DefaultNla::new(1, bytes.to_vec())])
}

fn number(kind: u16, number: i32) -> DefaultNla {
    DefaultNla::new(kind, number.to_be_bytes().into())
}

fn text(kind: u16, text: &str) -> DefaultNla {
    DefaultNla::new(kind, [text.as_bytes(), &[0]].concat())
}

fn nested(kind: u16, fields: &[DefaultNla]) -> DefaultNla {
    DefaultNla::new(kind | NLA_F_NESTED, emit(fields))
}

fn emit(fields: &[DefaultNla]) -> Vec<u8> {
    let mut bytes = vec![0; fields.buffer_len()];
    fields.emit(&mut bytes);
    bytes
}

impl Message {
    /// The family, the version and the subsystem come before the attributes.
    const HEADER: [u8; 4] = [NFPROTO_ARP as u8, 0, 0, NFNL_SUBSYS_NFTABLES as u8];

    /// Makes a message about holdfast's table, or about something in it.
    fn new(kind: i32, fields: &[DefaultNla]) -> Self {
        Self {
            kind: (NFNL_SUBSYS_NFTABLES << 8 | kind) as u16,
            attributes: emit(&[&[text(NAME_OF_TABLE, TABLE)], fields].concat()),
        }
    }
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        Self::HEADER.len() + self.attributes.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&[&Self::HEADER[..], &self.attributes].concat());
    }
}

impl NetlinkDeserializable for Message {
    type Error = DecodeError;

    /// The header is left out, since it changes with every transaction on any table.
    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let attributes = payload.get(Self::HEADER.len()..).unwrap_or_default();
        Ok(Self {
            kind: header.message_type,
            attributes: attributes.to_vec(),
        })
    }
}
