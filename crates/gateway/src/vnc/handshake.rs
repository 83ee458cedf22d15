//! Logging in to a VNC server: RFB 3.3 to 3.8, with no security, a password, or VeNCrypt's X.509 types.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use virtgpud_ipc::gateway::VncServer;
use virtgpud_net::Stream;
use virtgpud_net::tls::Connector;
use virtgpud_rfb::client::Message;
use virtgpud_rfb::security::{X509_NONE, X509_PLAIN, X509_VNC, vnc_response};
use virtgpud_rfb::{PixelFormat, security};
use virtgpud_screen::Size;

use super::updates::check_size;
use crate::dial::reason;

// VeNCrypt's subtypes are wider than a security type, and one function chooses among either.
const NONE: u32 = security::NONE as u32;
const VNC_AUTH: u32 = security::VNC_AUTH as u32;
const VENCRYPT: u32 = security::VENCRYPT as u32;
/// The longest name of a desktop, or reason for a refusal.
const MAX_TEXT_BYTES: u32 = 4096;

/// A connection to a server that has let the gateway in, and waits for its first request.
pub struct Connection {
    pub stream: Stream,
    /// The size of the screen at the end of the handshake.
    pub size: Size,
    /// QEMU's server turns a keysym into a key without looking at Shift, so it is sent scancodes.
    pub is_qemu: bool,
}

/// A login has failed because of the machine's entry in the config file, and so would the next.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongSetting(String);

impl WrongSetting {
    fn new(reason: &str) -> Self {
        Self(reason.into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    /// The server alone chooses the security type.
    Rfb33,
    /// The client chooses among the server's types.
    Rfb37,
    /// A SecurityResult follows even the type None, and a failure comes with its reason.
    Rfb38,
}

/// Logs in, and asks for our own pixel format and for `encodings`. With `tls`, only VeNCrypt will do.
///
/// The error is a [`WrongSetting`] where trying again with the same settings is pointless.
pub async fn run(
    mut stream: Stream,
    settings: &VncServer,
    tls: Option<&Connector>,
    encodings: &[i32],
) -> Result<Connection> {
    let version = agree_on_version(&mut stream).await?;
    let offered = offered_types(&mut stream, version).await?;
    let has_user = settings.user.is_some();
    let has_password = settings.password.is_some();
    let security_type = if let Some(tls) = tls {
        ensure!(
            version != Version::Rfb33 && offered.contains(&VENCRYPT),
            WrongSetting::new("it offers no VeNCrypt, which its ca-file asks for")
        );
        send(&mut stream, &[security::VENCRYPT]).await?;
        let candidates = [(X509_PLAIN, has_user), (X509_VNC, has_password), (X509_NONE, true)];
        let subtype = agree_on_subtype(&mut stream, &candidates).await?;
        let secured = tls.connect(settings.host().unwrap_or("localhost"), stream).await;
        stream = secured.map_err(|cause| WrongSetting(reason(&cause)))?;
        subtype
    } else {
        let security_type = choose(&offered, &[(VNC_AUTH, has_password), (NONE, true)])?;
        if version != Version::Rfb33 {
            send(&mut stream, &[security_type as u8]).await?;
        }
        security_type
    };
    send_credentials(&mut stream, security_type, settings).await?;
    read_security_result(&mut stream, security_type, version).await?;
    initialise(stream, encodings).await
}

async fn agree_on_version(stream: &mut Stream) -> Result<Version> {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await?;
    let (version, answer) = match parse_version(&line).context("it is no VNC server")? {
        (3, ..7) => (Version::Rfb33, b"RFB 003.003\n"),
        (3, 7) => (Version::Rfb37, b"RFB 003.007\n"),
        _ => (Version::Rfb38, virtgpud_rfb::VERSION),
    };
    send(stream, answer).await?;
    Ok(version)
}

/// The major and the minor version in a line such as `RFB 003.008`.
fn parse_version(line: &[u8]) -> Option<(u32, u32)> {
    let numbers = str::from_utf8(line).ok()?.strip_prefix("RFB ")?.trim_end();
    let (major, minor) = numbers.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Reads the server's security types. A server that offers none has refused the connection.
async fn offered_types(stream: &mut Stream, version: Version) -> Result<Vec<u32>> {
    let offered = if version == Version::Rfb33 {
        match stream.read_u32().await? {
            0 => Vec::new(),
            security_type => vec![security_type],
        }
    } else {
        let mut types = vec![0; stream.read_u8().await?.into()];
        stream.read_exact(&mut types).await?;
        types.into_iter().map(u32::from).collect()
    };
    if offered.is_empty() {
        bail!("it has refused the connection: {}", read_text(stream).await?);
    }
    Ok(offered)
}

/// Goes through VeNCrypt up to the start of TLS, and returns the subtype that was chosen.
async fn agree_on_subtype(stream: &mut Stream, candidates: &[(u32, bool)]) -> Result<u32> {
    const VERSION_ACCEPTED: u8 = 0;
    const SUBTYPE_ACCEPTED: u8 = 1;
    let _server_version = stream.read_u16().await?;
    send(stream, &[0, 2]).await?;
    ensure!(stream.read_u8().await? == VERSION_ACCEPTED, "it has no VeNCrypt 0.2");
    let mut offered = Vec::new();
    for _ in 0..stream.read_u8().await? {
        offered.push(stream.read_u32().await?);
    }
    let subtype = choose(&offered, candidates)?;
    send(stream, &subtype.to_be_bytes()).await?;
    ensure!(stream.read_u8().await? == SUBTYPE_ACCEPTED, "it cannot start TLS");
    Ok(subtype)
}

/// Picks the first candidate that is offered and usable, or else says which setting is missing.
///
/// Each candidate is a security type, and whether the gateway has the credentials for it.
fn choose(offered: &[u32], candidates: &[(u32, bool)]) -> Result<u32, WrongSetting> {
    let mut least_demanding = None;
    for &(security_type, has_credentials) in candidates {
        if offered.contains(&security_type) {
            if has_credentials {
                return Ok(security_type);
            }
            least_demanding = Some(security_type);
        }
    }
    Err(match least_demanding {
        Some(X509_PLAIN) => WrongSetting::new(
            "it asks for a user and a password; give it a user and a password-file",
        ),
        Some(_) => WrongSetting::new("it asks for a password; give it a password-file"),
        None if offered.contains(&VENCRYPT) => {
            WrongSetting::new("it asks for TLS; give it a certificate, and the gateway a ca-file")
        }
        None => WrongSetting(format!(
            "the gateway has none of its security types, {offered:?}; allow VncAuth or X509Vnc there"
        )),
    })
}

async fn send_credentials(
    stream: &mut Stream,
    security_type: u32,
    settings: &VncServer,
) -> Result<()> {
    let user = settings.user.as_deref().unwrap_or_default();
    let password = settings.password.as_deref().unwrap_or_default();
    match security_type {
        X509_PLAIN => {
            let lengths = [user, password].map(|text| (text.len() as u32).to_be_bytes());
            let message = [lengths.as_flattened(), user.as_bytes(), password.as_bytes()].concat();
            send(stream, &message).await
        }
        VNC_AUTH | X509_VNC => {
            let mut challenge = [0; 16];
            stream.read_exact(&mut challenge).await?;
            send(stream, &vnc_response(password, challenge)).await
        }
        _ => Ok(()),
    }
}

async fn read_security_result(
    stream: &mut Stream,
    security_type: u32,
    version: Version,
) -> Result<()> {
    let has_result = version == Version::Rfb38 || security_type != NONE;
    if !has_result || stream.read_u32().await? == security::RESULT_OK {
        return Ok(());
    }
    let reason = match version {
        Version::Rfb38 => read_text(stream).await.unwrap_or_default(),
        _ => String::new(),
    };
    // RFB has no code for the cause. TigerVNC uses these words when its user has said no, or could
    // not be asked.
    let is_declined = reason.contains("rejected") || reason.contains("prompt");
    let has_sent_password = !matches!(security_type, NONE | X509_NONE);
    if has_sent_password && !is_declined {
        bail!(WrongSetting::new("it has refused the password"));
    }
    bail!("it has refused the connection: {reason}")
}

/// Exchanges ClientInit and ServerInit, and then sets the pixel format and the encodings.
async fn initialise(mut stream: Stream, encodings: &[i32]) -> Result<Connection> {
    // The screen is shared, so that nobody else is thrown out.
    const SHARED: u8 = 1;
    send(&mut stream, &[SHARED]).await?;
    let width = stream.read_u16().await?;
    let height = stream.read_u16().await?;
    let size = Size::new(width.into(), height.into());
    check_size(size)?;
    stream.read_exact(&mut [0; PixelFormat::BYTES]).await?;
    let name = read_text(&mut stream).await?;

    let mut setup = Message::SetPixelFormat(PixelFormat::NATIVE).encode();
    setup.extend(Message::SetEncodings(encodings.into()).encode());
    send(&mut stream, &setup).await?;
    Ok(Connection { stream, size, is_qemu: name == "QEMU" || name.starts_with("QEMU (") })
}

async fn read_text(stream: &mut Stream) -> Result<String> {
    let length = stream.read_u32().await?;
    ensure!(length <= MAX_TEXT_BYTES, "it has sent a text of {length} bytes");
    let mut text = vec![0; length as usize];
    stream.read_exact(&mut text).await?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// Writes all of `bytes`, and flushes them.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).await?;
    Ok(stream.flush().await?)
}
