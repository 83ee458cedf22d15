//! The handshake, up to and including ClientInit: version, security type, TLS and password.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use virtgpud_net::limits::REQUEST_DEADLINE;
use virtgpud_net::tls::TlsAcceptor;
use virtgpud_net::{Peer, Stream};
use virtgpud_rfb::VERSION;
use virtgpud_rfb::security::{NONE, VENCRYPT, VNC_AUTH, X509_NONE, X509_VNC};

use crate::credentials::Security;
use crate::session::{LoginError, Role, Session, Sessions};

/// The security type by which an RFB 3.3 server refuses the connection. A reason follows it.
const INVALID_SECURITY_TYPE: [u8; 4] = 0u32.to_be_bytes();
const SECURITY_RESULT_OK: [u8; 4] = 0u32.to_be_bytes();
const SECURITY_RESULT_FAILED: [u8; 4] = 1u32.to_be_bytes();

const VENCRYPT_VERSION: [u8; 2] = [0, 2];
const VENCRYPT_VERSION_OK: u8 = 0;
const VENCRYPT_VERSION_REFUSED: u8 = 1;

/// A viewer that has not logged in yet, and what it has come for.
#[derive(Clone, Copy)]
pub struct Applicant {
    pub peer: Peer,
    pub head: usize,
    pub role: Role,
}

/// The versions of RFB, which differ only in their handshakes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    /// The server chooses the security type.
    V3_3,
    /// The viewer chooses it from a list.
    V3_7,
    /// A result follows even the type None, and a failure comes with a reason.
    V3_8,
}

/// Why a viewer that keeps to the protocol is turned away.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("security type {0} was not offered")]
    NotOffered(u8),
    #[error(transparent)]
    Login(#[from] LoginError),
}

/// Logs a viewer in. Returns its session, and the stream to go on with, which may now be encrypted.
pub async fn run(
    mut stream: Stream,
    Applicant { peer, head, role }: Applicant,
    security: &Security,
    sessions: &Sessions,
) -> io::Result<(Stream, Session)> {
    let version = timeout(REQUEST_DEADLINE, agree_on_version(&mut stream))
        .await
        .map_err(|_| violation("it sent no RFB version in time"))??;
    let offered = security_types(security);
    let chosen = agree_on_security_type(&mut stream, version, &offered).await?;

    let mut verdict = Ok(());
    if offered.contains(&chosen) {
        if let (VENCRYPT, Some(tls)) = (chosen, &security.tls) {
            let subtype = if security.password.is_some() { X509_VNC } else { X509_NONE };
            stream = start_tls(stream, tls, subtype).await?;
        }
        if let Some(password) = &security.password {
            let (challenge, response) = challenge(&mut stream).await?;
            verdict = sessions.log_in(peer, password, challenge, &response).map_err(Refusal::from);
        }
    } else {
        verdict = Err(Refusal::NotOffered(chosen));
    }
    let session = verdict.and_then(|()| Ok(sessions.join(peer, head, role)?));

    if version == Version::V3_8 || chosen != NONE {
        send(&mut stream, &security_result(version, session.as_ref().err())).await?;
    }
    let session = session.map_err(io::Error::other)?;
    // This is ClientInit. Every viewer shares the screen, whatever it asks for here.
    stream.read_u8().await?;
    Ok((stream, session))
}

async fn agree_on_version(stream: &mut Stream) -> io::Result<Version> {
    send(stream, VERSION).await?;
    let mut line = [0; VERSION.len()];
    stream.read_exact(&mut line).await?;
    match minor_version(&line) {
        Some(7) => Ok(Version::V3_7),
        Some(8) => Ok(Version::V3_8),
        // The specification says to take any unknown version for 3.3.
        Some(_) => Ok(Version::V3_3),
        None => Err(violation("it does not speak RFB")),
    }
}

fn minor_version(line: &[u8]) -> Option<u32> {
    let digits = line.strip_prefix(b"RFB 003.")?.strip_suffix(b"\n")?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The security types that a viewer may choose, with the safest first.
fn security_types(security: &Security) -> Vec<u8> {
    let mut types = Vec::new();
    if security.tls.is_some() {
        types.push(VENCRYPT);
    }
    if !security.requires_tls {
        types.push(if security.password.is_some() { VNC_AUTH } else { NONE });
    }
    types
}

/// Returns the type that the viewer will use, which may be none of those that are `offered`.
async fn agree_on_security_type(
    stream: &mut Stream,
    version: Version,
    offered: &[u8],
) -> io::Result<u8> {
    if version != Version::V3_3 {
        send(stream, &[&[offered.len() as u8], offered].concat()).await?;
        return stream.read_u8().await;
    }
    let Some(&plain) = offered.iter().find(|&&kind| kind != VENCRYPT) else {
        let reason = "this server needs TLS, which RFB 3.3 cannot do";
        send(stream, &[&INVALID_SECURITY_TYPE[..], &with_length(reason)].concat()).await?;
        return Err(io::Error::other(reason));
    };
    send(stream, &u32::from(plain).to_be_bytes()).await?;
    Ok(plain)
}

/// Goes through VeNCrypt's handshake with `subtype` as the only offer, and then through that of TLS.
async fn start_tls(mut stream: Stream, tls: &TlsAcceptor, subtype: u32) -> io::Result<Stream> {
    send(&mut stream, &VENCRYPT_VERSION).await?;
    if stream.read_u16().await?.to_be_bytes() != VENCRYPT_VERSION {
        send(&mut stream, &[VENCRYPT_VERSION_REFUSED]).await?;
        return Err(violation("it wants a VeNCrypt version other than 0.2"));
    }
    let subtype_count = 1;
    let offer = [&[VENCRYPT_VERSION_OK, subtype_count], &subtype.to_be_bytes()[..]].concat();
    send(&mut stream, &offer).await?;
    let is_accepted = stream.read_u32().await? == subtype;
    send(&mut stream, &[is_accepted.into()]).await?;
    if !is_accepted {
        return Err(violation("it chose a VeNCrypt subtype that was not offered"));
    }
    Ok(Box::new(tls.accept(stream).await?))
}

/// Sends a random challenge of VNC Authentication, and returns it with the viewer's response.
async fn challenge(stream: &mut Stream) -> io::Result<([u8; 16], [u8; 16])> {
    let mut challenge = [0; 16];
    getrandom::fill(&mut challenge).map_err(io::Error::other)?;
    send(stream, &challenge).await?;
    let mut response = [0; 16];
    stream.read_exact(&mut response).await?;
    Ok((challenge, response))
}

fn security_result(version: Version, refusal: Option<&Refusal>) -> Vec<u8> {
    match refusal {
        None => SECURITY_RESULT_OK.into(),
        Some(refusal) if version == Version::V3_8 => {
            [&SECURITY_RESULT_FAILED[..], &with_length(&refusal.to_string())].concat()
        }
        Some(_) => SECURITY_RESULT_FAILED.into(),
    }
}

fn with_length(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// The error for a viewer that has broken the protocol.
fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
