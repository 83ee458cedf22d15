//! Logging in to a VNC server: RFB 3.3 to 3.8, with no security, a password, or VeNCrypt's X.509 types.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use virtgpud_net::Stream;
use virtgpud_rfb::from_viewer::{SET_ENCODINGS, SET_PIXEL_FORMAT};
use virtgpud_rfb::security;
use virtgpud_rfb::security::{X509_NONE, X509_PLAIN, X509_VNC, vnc_response};
use virtgpud_screen::Size;

use super::Workstation;
use super::updates::{PIXEL_FORMAT, checked_size};
use crate::dial::reason;

// VeNCrypt's subtypes are wider than a security type, and one function chooses among either.
const NONE: u32 = security::NONE as u32;
const VNC_AUTH: u32 = security::VNC_AUTH as u32;
const VENCRYPT: u32 = security::VENCRYPT as u32;
/// A desktop's name, or the reason for a refusal.
const MAX_TEXT_BYTES: u32 = 4096;

pub struct Connection {
    pub stream: Stream,
    pub size: Size,
    /// QEMU's server makes a key of a keysym without looking at Shift, so it is sent the keys themselves.
    pub is_qemu: bool,
}

/// A login has failed for the machine's entry in the config file, and so would the next.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongSetting(String);

fn wrong_setting(reason: &str) -> WrongSetting {
    WrongSetting(reason.into())
}

/// Ends with the pixel format and the encodings set.
pub async fn run(
    mut stream: Stream,
    workstation: &Workstation,
    encodings: &[i32],
) -> Result<Connection> {
    let minor = agree_on_version(&mut stream).await?;
    let offered = offered_types(&mut stream, minor).await?;
    let settings = &workstation.settings;
    let (user, password) = (settings.user.as_deref(), settings.password.as_deref());
    let kind = if let Some(tls) = &workstation.tls {
        ensure!(
            minor > 3 && offered.contains(&VENCRYPT),
            wrong_setting("it offers no VeNCrypt, which its ca-file asks for")
        );
        send(&mut stream, &[security::VENCRYPT]).await?;
        let usable =
            [(X509_PLAIN, user.is_some()), (X509_VNC, password.is_some()), (X509_NONE, true)];
        let kind = agree_on_subtype(&mut stream, &usable).await?;
        let secured = tls.connect(settings.host().unwrap_or("localhost"), stream).await;
        stream = secured.map_err(|cause| WrongSetting(reason(&cause)))?;
        kind
    } else {
        let kind = choose(&offered, &[(VNC_AUTH, password.is_some()), (NONE, true)])?;
        if minor > 3 {
            send(&mut stream, &[kind as u8]).await?;
        }
        kind
    };

    let (user, password) = (user.unwrap_or_default(), password.unwrap_or_default());
    if kind == X509_PLAIN {
        let lengths = [user, password].map(|text| (text.len() as u32).to_be_bytes());
        send(&mut stream, &[lengths.as_flattened(), user.as_bytes(), password.as_bytes()].concat())
            .await?;
    } else if matches!(kind, VNC_AUTH | X509_VNC) {
        let mut challenge = [0; 16];
        stream.read_exact(&mut challenge).await?;
        send(&mut stream, &vnc_response(password, challenge)).await?;
    }
    if (minor == 8 || kind != NONE) && stream.read_u32().await? != 0 {
        let reason = if minor == 8 { read_text(&mut stream).await.ok() } else { None };
        let reason = reason.unwrap_or_default();
        // TigerVNC uses these words when its user has said no, or could not be asked.
        let is_declined = reason.contains("rejected") || reason.contains("prompt");
        ensure!(
            matches!(kind, NONE | X509_NONE) || is_declined,
            wrong_setting("it has refused the password")
        );
        bail!("it has refused the connection: {reason}");
    }

    // The screen is shared, so that nobody else is thrown out.
    send(&mut stream, &[1]).await?;
    let size = checked_size(stream.read_u16().await?, stream.read_u16().await?)?;
    stream.read_exact(&mut [0; PIXEL_FORMAT.len()]).await?;
    let name = read_text(&mut stream).await?;
    let list: Vec<u8> = encodings.iter().flat_map(|it| it.to_be_bytes()).collect();
    send(
        &mut stream,
        &[
            &[SET_PIXEL_FORMAT, 0, 0, 0][..],
            &PIXEL_FORMAT,
            &[SET_ENCODINGS, 0, 0, encodings.len() as u8],
            &list,
        ]
        .concat(),
    )
    .await?;
    Ok(Connection { stream, size, is_qemu: name == "QEMU" || name.starts_with("QEMU (") })
}

/// Returns 3, 7 or 8.
async fn agree_on_version(stream: &mut Stream) -> Result<u32> {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await?;
    let numbers = str::from_utf8(&line)
        .ok()
        .and_then(|line| line.strip_prefix("RFB ")?.trim_end().split_once('.'));
    let numbers =
        numbers.and_then(|(major, minor)| major.parse::<u32>().ok().zip(minor.parse::<u32>().ok()));
    let minor = match numbers.context("it is no VNC server")? {
        (3, 7) => 7,
        (3, ..7) => 3,
        _ => 8,
    };
    send(stream, format!("RFB 003.00{minor}\n").as_bytes()).await?;
    Ok(minor)
}

async fn offered_types(stream: &mut Stream, minor: u32) -> Result<Vec<u32>> {
    let offered: Vec<u32> = if minor == 3 {
        Some(stream.read_u32().await?).filter(|&kind| kind != 0).into_iter().collect()
    } else {
        let mut kinds = vec![0; stream.read_u8().await?.into()];
        stream.read_exact(&mut kinds).await?;
        kinds.into_iter().map(u32::from).collect()
    };
    if offered.is_empty() {
        bail!("it has refused the connection: {}", read_text(stream).await?);
    }
    Ok(offered)
}

async fn agree_on_subtype(stream: &mut Stream, usable: &[(u32, bool)]) -> Result<u32> {
    stream.read_u16().await?;
    send(stream, &[0, 2]).await?;
    ensure!(stream.read_u8().await? == 0, "it has no VeNCrypt 0.2");
    let mut offered = Vec::new();
    for _ in 0..stream.read_u8().await? {
        offered.push(stream.read_u32().await?);
    }
    let kind = choose(&offered, usable)?;
    send(stream, &kind.to_be_bytes()).await?;
    ensure!(stream.read_u8().await? == 1, "it cannot start TLS");
    Ok(kind)
}

/// The first of `usable` that we have the means for, and that is offered.
fn choose(offered: &[u32], usable: &[(u32, bool)]) -> Result<u32> {
    let mut offered_here = usable.iter().filter(|(kind, _)| offered.contains(kind));
    let lack = match (
        offered_here.clone().find(|(_, has_means)| *has_means),
        offered_here.next_back(),
    ) {
        (Some(&(kind, _)), _) => return Ok(kind),
        (_, Some((X509_PLAIN, _))) => {
            "it asks for a user and a password; give it a user and a password-file"
        }
        (_, Some(_)) => "it asks for a password; give it a password-file",
        _ if offered.contains(&VENCRYPT) => {
            "it asks for TLS; give it a certificate, and the gateway a ca-file"
        }
        _ => &format!(
            "the gateway has none of its security types, {offered:?}; allow VncAuth or X509Vnc there"
        ),
    };
    bail!(wrong_setting(lack))
}

async fn read_text(stream: &mut Stream) -> Result<String> {
    let length = stream.read_u32().await?;
    ensure!(length <= MAX_TEXT_BYTES, "it has sent a text of {length} bytes");
    let mut text = vec![0; length as usize];
    stream.read_exact(&mut text).await?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).await?;
    Ok(stream.flush().await?)
}
