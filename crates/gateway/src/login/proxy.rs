//! What a trusted proxy says about a request. From anyone else, the same headers mean nothing.

use std::net::{IpAddr, SocketAddr};

use axum::http::HeaderMap;
use virtgpud_ipc::gateway::Proxy;
use virtgpud_net::Peer;

use crate::rights::PROXY_PREFIX;
use crate::store::Person;

/// Whether `peer` is one of the proxy's addresses, or has come through a Unix socket.
pub fn is_trusted(proxy: &Proxy, peer: Peer) -> bool {
    peer.address()
        .is_none_or(|address| proxy.networks.iter().any(|network| network.contains(&address)))
}

/// The client behind `peer`, by `X-Forwarded-For`. Each proxy adds the address that it sees at the end
/// of that list, so whatever comes before an untrusted address may be a lie.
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

/// The person that the request's headers name, if `peer` is a trusted proxy.
pub fn person(proxy: &Proxy, peer: Peer, headers: &HeaderMap) -> Option<Person> {
    if !is_trusted(proxy, peer) {
        return None;
    }
    let name = single_header(headers, proxy.user_header.as_deref()?)?;
    if name.is_empty() {
        return None;
    }
    let groups = proxy.groups_header.as_deref().and_then(|header| single_header(headers, header));
    let groups = groups.unwrap_or_default().split([',', '|']).map(str::trim);
    let groups = groups.filter(|group| !group.is_empty()).map(String::from).collect();
    Some(Person { name: format!("{PROXY_PREFIX}{name}"), groups })
}

/// A header's value, if it comes exactly once. Of two, the client may have forged one, since some
/// proxies add theirs without removing the client's.
fn single_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (Some(value), None) => str::from_utf8(value.as_bytes()).ok().map(str::trim),
        _ => None,
    }
}
