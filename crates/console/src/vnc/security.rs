//! The handshake: version, security type, TLS and password.

use std::io;

use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use virtgpud_net::limits::REQUEST_DEADLINE;
use virtgpud_net::tls::TlsAcceptor;
use virtgpud_net::{Peer, Stream};
use virtgpud_rfb::VERSION;
use virtgpud_rfb::security::{NONE, VENCRYPT, VNC_AUTH, X509_NONE, X509_VNC, vnc_response};

use super::roster::Entry;
use super::{Server, malformed};
use crate::gate::LoginError;

#[derive(Default)]
pub struct Security {
    pub password: Option<Password>,
    /// Wrong passwords lock their host out. A random password cannot be guessed in any case, and a
    /// lockout would let every local user keep its owner out.
    pub locks_out: bool,
    pub tls: Option<TlsAcceptor>,
    /// Viewers that do not use `tls` are turned away.
    pub requires_tls: bool,
}

/// A line as it stands and without the spaces around it, which may or may not be meant.
pub struct Password([String; 2]);

impl Password {
    pub fn new(text: &str) -> Self {
        Self([text, text.trim()].map(String::from))
    }

    fn accepts(&self, challenge: [u8; 16], response: &[u8; 16]) -> bool {
        let [exact, trimmed] =
            self.0.each_ref().map(|text| vnc_response(text, challenge).ct_eq(response));
        (exact | trimmed).into()
    }
}

/// Everything up to and including ClientInit.
pub async fn handshake(
    mut stream: Stream,
    peer: Peer,
    security: &Security,
    server: &Server,
) -> io::Result<(Stream, Entry)> {
    let minor = timeout(REQUEST_DEADLINE, version(&mut stream))
        .await
        .map_err(|_| malformed("it sent no RFB version in time"))??;
    let plain = if security.password.is_some() { VNC_AUTH } else { NONE };
    let offered =
        [security.tls.as_ref().map(|_| VENCRYPT), (!security.requires_tls).then_some(plain)];
    let offered: Vec<u8> = offered.into_iter().flatten().collect();
    let chosen = if minor > 3 {
        send(&mut stream, &[&[offered.len() as u8], &offered[..]].concat()).await?;
        stream.read_u8().await?
    } else if security.requires_tls {
        let reason = "this server needs TLS, which RFB 3.3 cannot do";
        send(&mut stream, &[vec![0; 4], with_length(reason)].concat()).await?;
        return Err(io::Error::other(reason));
    } else {
        send(&mut stream, &u32::from(plain).to_be_bytes()).await?;
        plain
    };

    let mut verdict = if offered.contains(&chosen) {
        Ok(())
    } else {
        Err(format!("security type {chosen} was not offered"))
    };
    if let (VENCRYPT, Some(tls)) = (chosen, &security.tls) {
        stream =
            start_tls(stream, tls, if security.password.is_some() { X509_VNC } else { X509_NONE })
                .await?;
    }
    if let (Ok(()), Some(password)) = (&verdict, &security.password) {
        let (mut challenge, mut response) = ([0; 16], [0; 16]);
        getrandom::fill(&mut challenge).map_err(io::Error::other)?;
        send(&mut stream, &challenge).await?;
        stream.read_exact(&mut response).await?;
        let is_right = password.accepts(challenge, &response);
        let login = if security.locks_out {
            server.gate.login(peer, is_right)
        } else {
            is_right.then_some(()).ok_or(LoginError::Wrong)
        };
        verdict = login.map_err(|error| error.to_string());
    }
    let entry = verdict
        .and_then(|()| server.roster.enter(peer).ok_or("there are too many viewers".to_owned()));
    let has_result = minor == 8 || chosen != NONE;
    match entry {
        Ok(entry) => {
            if has_result {
                send(&mut stream, &[0; 4]).await?;
            }
            // Every viewer shares the screen, whatever it asks for here.
            stream.read_u8().await?;
            Ok((stream, entry))
        }
        Err(reason) => {
            if has_result {
                let explanation = if minor == 8 { with_length(&reason) } else { Vec::new() };
                send(&mut stream, &[&[0, 0, 0, 1], &explanation[..]].concat()).await?;
            }
            Err(io::Error::other(reason))
        }
    }
}

/// Returns 3, 7 or 8.
async fn version(stream: &mut Stream) -> io::Result<u32> {
    send(stream, VERSION).await?;
    let mut line = [0; 12];
    stream.read_exact(&mut line).await?;
    let minor = line
        .strip_prefix(b"RFB 003.")
        .and_then(|rest| str::from_utf8(rest).ok()?.strip_suffix('\n')?.parse().ok());
    match minor.ok_or_else(|| malformed("it does not speak RFB"))? {
        minor @ (7 | 8) => Ok(minor),
        // The specification says to take any unknown version for 3.3.
        _ => Ok(3),
    }
}

async fn start_tls(mut stream: Stream, tls: &TlsAcceptor, subtype: u32) -> io::Result<Stream> {
    send(&mut stream, &[0, 2]).await?;
    if stream.read_u16().await? != 2 {
        send(&mut stream, &[1]).await?;
        return Err(malformed("it wants a VeNCrypt version other than 0.2"));
    }
    send(&mut stream, &[&[0, 1], &subtype.to_be_bytes()[..]].concat()).await?;
    let is_accepted = stream.read_u32().await? == subtype;
    send(&mut stream, &[is_accepted.into()]).await?;
    if !is_accepted {
        return Err(malformed("it chose a VeNCrypt subtype that was not offered"));
    }
    Ok(Box::new(tls.accept(stream).await?))
}

fn with_length(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
