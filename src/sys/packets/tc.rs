//! This module lists, adds and deletes clsact qdiscs and their filters.

use std::io;

use nix::libc::{EOPNOTSUPP, ETH_P_ALL};
use rtnetlink::packet_core::{
    DecodeError, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, NetlinkDeserializable, NetlinkHeader,
    NlasIterator, parse_u32,
};
use rtnetlink::packet_route::RouteNetlinkMessage::{
    DelQueueDiscipline, DelTrafficFilter, GetQueueDiscipline, GetTrafficFilter, NewQueueDiscipline,
    NewTrafficFilter,
};
use rtnetlink::packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcHeader, TcMessage, TcOption,
    TcU32OptionFlags,
};

use super::Program;
use crate::sys::netlink::{Netlink, text};

/// A filter with this name is holdfast's, whichever process attached it. With another name, a
/// daemon would not replace its predecessor's filters.
const NAME: &str = "holdfast-fence";
/// The filters of this priority run before all others.
pub const FIRST_PRIORITY: u16 = 1;
pub const CLSACT: &str = "clsact";
const BPF: &str = "bpf";
const EVERY_PROTOCOL: u16 = (ETH_P_ALL as u16).to_be();

const HEADER_LENGTH: usize = 20;
const TCA_KIND: u16 = 1;
const TCA_OPTIONS: u16 = 2;
const TCA_CHAIN: u16 = 11;
const TCA_BPF_CLASSID: u16 = 3;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_ID: u16 = 11;

/// A hook is one direction of one interface, which is given by its index.
#[derive(Clone, Copy)]
pub enum Hook {
    Ingress(u32),
    Egress(u32),
}

/// The role says what the classifier does on one interface. It reads that from its filter's class id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The config puts a VIP on the interface.
    Home = 0,
    /// The same, but the interface cannot receive for a virtual MAC.
    HomeWithoutMac = 1,
    /// The kernel would answer here for an address that is on another interface.
    Other = 2,
}

/// This qdisc is in the one place on an interface that `clsact` and `ingress` share.
pub struct Qdisc {
    pub interface: u32,
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub priority: u16,
    /// The kernel lists each priority's own entry with the handle zero.
    pub handle: u32,
    /// Only a BPF filter of every protocol can share a priority with holdfast's.
    pub can_share_priority: bool,
    /// Another program's filter has none.
    pub program_id: Option<u32>,
    pub class: u32,
}

/// This has the few fields of a listed qdisc or filter that matter here. A parser of every field
/// could fail on another program's filter.
#[derive(Default)]
struct Record {
    header: TcHeader,
    kind: String,
    chain: u32,
    name: String,
    program: Option<u32>,
    class: u32,
}

impl Netlink {
    pub fn qdiscs(&self) -> io::Result<Vec<Qdisc>> {
        let records = match self.dump::<Record>(GetQueueDiscipline(TcMessage::default())) {
            // A kernel may be built without any traffic control.
            Err(error) if error.raw_os_error() == Some(EOPNOTSUPP) => Vec::new(),
            records => records?,
        };
        let hooked = records
            .into_iter()
            .filter(|it| it.header.parent == TcHandle::CLSACT);
        let qdisc = |it: Record| Qdisc {
            interface: it.header.index.cast_unsigned(),
            kind: it.kind,
        };
        Ok(hooked.map(qdisc).collect())
    }

    pub fn add_clsact(&self, interface: u32) -> io::Result<()> {
        let request = NewQueueDiscipline(clsact(interface));
        self.change_one(request, NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn delete_clsact(&self, interface: u32) -> io::Result<()> {
        self.change_one(DelQueueDiscipline(clsact(interface)), 0)
    }

    /// Returns the filters that every packet meets, in the order in which they run.
    pub fn filters(&self, hook: Hook) -> io::Result<Vec<Filter>> {
        let records = self.dump::<Record>(GetTrafficFilter(hook.message()))?;
        let filter = |it: Record| Filter {
            priority: (it.header.info >> 16) as u16,
            handle: it.header.handle.into(),
            can_share_priority: it.kind == BPF && it.header.info as u16 == EVERY_PROTOCOL,
            program_id: it.program.filter(|_| it.name == NAME),
            class: it.class,
        };
        let first_chain = records.into_iter().filter(|it| it.chain == 0);
        Ok(first_chain.map(filter).collect())
    }

    /// Returns whether the hook has a filter in any chain.
    pub fn is_in_use(&self, hook: Hook) -> io::Result<bool> {
        let records = self.dump::<Record>(GetTrafficFilter(hook.message()))?;
        Ok(!records.is_empty())
    }

    /// Replaces the filter that has `handle` atomically, or else adds one that runs first.
    pub fn put_classifier(
        &self,
        hook: Hook,
        handle: u32,
        program: Program,
        role: Role,
    ) -> io::Result<()> {
        let options = [
            TcFilterBpfOption::ClassId((role as u32).into()),
            TcFilterBpfOption::ProgFd(program.descriptor.cast_unsigned()),
            TcFilterBpfOption::ProgName(NAME.to_owned()),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
            TcFilterBpfOption::FlagsGeneric(TcU32OptionFlags::SkipHw),
        ];
        let mut message = hook.filter(FIRST_PRIORITY, handle);
        let options = TcAttribute::Options(options.map(TcOption::Bpf).into());
        message.attributes.push(options);
        self.change_one(NewTrafficFilter(message), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn delete_filter(&self, hook: Hook, filter: &Filter) -> io::Result<()> {
        let message = hook.filter(filter.priority, filter.handle);
        self.change_one(DelTrafficFilter(message), 0)
    }
}

impl Hook {
    pub fn both(interface: u32) -> [Self; 2] {
        [Self::Egress(interface), Self::Ingress(interface)]
    }

    fn message(self) -> TcMessage {
        let (interface, minor) = match self {
            Self::Ingress(interface) => (interface, TcHandle::MIN_INGRESS),
            Self::Egress(interface) => (interface, TcHandle::MIN_EGRESS),
        };
        let mut message = TcMessage::with_index(interface.cast_signed());
        message.header.parent = TcHandle {
            minor,
            ..TcHandle::CLSACT
        };
        message
    }

    fn filter(self, priority: u16, handle: u32) -> TcMessage {
        let mut message = self.message();
        message.header.handle = handle.into();
        message.header.info = u32::from(priority) << 16 | u32::from(EVERY_PROTOCOL);
        message.attributes.push(TcAttribute::Kind(BPF.to_owned()));
        message
    }
}

fn clsact(interface: u32) -> TcMessage {
    let mut message = TcMessage::with_index(interface.cast_signed());
    message.header.parent = TcHandle::CLSACT;
    message.header.handle = TcHandle {
        minor: 0,
        ..TcHandle::CLSACT
    };
    let kind = TcAttribute::Kind(CLSACT.to_owned());
    message.attributes.push(kind);
    message
}

impl NetlinkDeserializable for Record {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let mut record = Self {
            header: TcHeader::parse(payload)?,
            ..Self::default()
        };
        for attribute in NlasIterator::new(&payload[HEADER_LENGTH..]) {
            let attribute = attribute?;
            match attribute.kind() {
                TCA_KIND => record.kind = text(attribute.value()),
                TCA_CHAIN => record.chain = parse_u32(attribute.value())?,
                // The kernel sends the kind first.
                TCA_OPTIONS if record.kind == BPF => record.read_options(attribute.value())?,
                _ => {}
            }
        }
        Ok(record)
    }
}

impl Record {
    fn read_options(&mut self, options: &[u8]) -> Result<(), DecodeError> {
        for option in NlasIterator::new(options) {
            let option = option?;
            match option.kind() {
                TCA_BPF_CLASSID => self.class = parse_u32(option.value())?,
                TCA_BPF_NAME => self.name = text(option.value()),
                TCA_BPF_ID => self.program = Some(parse_u32(option.value())?),
                _ => {}
            }
        }
        Ok(())
    }
}
