//! What a trusted proxy says about a request. From anyone else, the same headers mean nothing.

use std::net::{IpAddr, SocketAddr};

use axum::http::HeaderMap;
use virtgpud_ipc::gateway::Proxy;
use virtgpud_net::Peer;

use crate::rights::PROXY;
use crate::store::Person;

pub fn is_trusted(proxy: &Proxy, peer: Peer) -> bool {
    peer.address()
        .is_none_or(|address| proxy.networks.iter().any(|network| network.contains(&address)))
}

/// Each proxy adds the address that it sees at the end. What comes before an untrusted one may be a lie.
pub fn client(proxy: &Proxy, mut peer: Peer, headers: &HeaderMap) -> Peer {
    let lists = headers
        .get_all("x-forwarded-for")
        .iter()
        .rev()
        .map(|list| list.to_str().unwrap_or_default());
    for hop in lists.flat_map(|list| list.rsplit(',')) {
        match parse_hop(hop.trim()) {
            Some(address) if is_trusted(proxy, peer) => peer = address.into(),
            _ => break,
        }
    }
    peer
}

/// Some proxies, such as Azure's and IIS, add the client's port.
fn parse_hop(hop: &str) -> Option<IpAddr> {
    let with_port = hop.parse().map(|address: SocketAddr| address.ip());
    with_port.or_else(|_| hop.trim_matches(['[', ']']).parse()).ok()
}

pub fn person(proxy: &Proxy, peer: Peer, headers: &HeaderMap) -> Option<Person> {
    // A header that comes twice is ignored. The client may have forged one of the two, since some
    // proxies add theirs without removing the client's.
    let only = |name: &Option<String>| match headers
        .get_all(name.as_deref()?)
        .iter()
        .collect::<Vec<_>>()[..]
    {
        [value] => str::from_utf8(value.as_bytes()).ok().map(str::trim),
        _ => None,
    };
    let name =
        only(&proxy.user_header).filter(|name| !name.is_empty() && is_trusted(proxy, peer))?;
    let groups = only(&proxy.groups_header).unwrap_or_default().split([',', '|']).map(str::trim);
    let groups = groups.filter(|group| !group.is_empty()).map(String::from).collect();
    Some(Person { name: format!("{PROXY}{name}"), groups })
}
