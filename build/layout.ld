/* The kernel maps code 64 KiB at a time, so code that is used together should lie together.
   These patterns match mangled names. One that ceases to match costs memory, and nothing else. */
SECTIONS {
  /* What the daemon and its helper never run, or seldom. */
  .text.commands : {
    *(.text.*holdfast*inspect* .text.*holdfast*import* .text.*holdfast*packaging* .text.*holdfast*certs*
      .text.*holdfast*4node* .text.*holdfast..node* .text.*holdfast*4form* .text.*holdfast*4gate*
      .text.*wireguard* .text.*askama* .text.*debversion* .text.*regex* .text.*aho_corasick*
      .text.*similar* .text.*pulldown* .text.*saphyr* .text.*3tar*
      .text.*x509* .text.*asn1* .text.*rcgen* .text.*clap_complete* .text.*clap_mangen*
      .text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz*
      .text.*slice4sort* .text.*core..fmt..Debug*
      .text.*netlink_packet_route*link..* .text.*netlink_packet_route*4link*
      .text.*netlink_packet_route..tc.* .text.*netlink_packet_route*2tc*
      .text.*netlink_packet_route..route* .text.*netlink_packet_route*neighbour*
      .text.*netlink_packet_route*rule*)
  }
  /* The rest is what the helper never runs. */
  .text.tls : {
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.*ring..* .text.ring_core*)
  }
  .text.election : {
    *(.text.*holdfast*election* .text.*holdfast*etcd* .text.*etcd_client* .text.*tonic* .text.*prost*
      .text._ZN2h2* .text.*h2..* .text.*hyper* .text.*http* .text.*tower*)
  }
  .text.settings : {
    *(.text.*holdfast*cli* .text.*clap* .text.*holdfast*config* .text.*toml* .text.*jiff*)
  }
} INSERT AFTER .text;
