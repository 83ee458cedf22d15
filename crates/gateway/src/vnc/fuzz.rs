//! A fuzz target: the gateway's VNC client, reading a server whose bytes are partly spoilt.

use flate2::{Compress, Compression, FlushCompress};
use tokio::sync::mpsc;
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::gateway::VncServer;
use virtgpud_rfb::server::Message;
use virtgpud_rfb::{encoding, rect_header, security};
use virtgpud_screen::{Rect, Size, ThumbnailBuilder};

use super::handshake;
use super::updates::{self, Piece};

/// Logs in to a server that `bytes` describe, and reads all its updates.
pub fn vnc_client(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let mut zlib = Compress::new(Compression::none(), true);
    let has_password = choose.below(2) == 1;
    let mut server = greeting(choose, has_password);
    while choose.has_more() {
        let update = update(choose, &mut zlib);
        server.extend(choose.spoil(update));
    }
    // Whether the server is refused does not matter.
    let _ = virtgpud_base::sync::block_on(watch(server, has_password));
}

async fn watch(server: Vec<u8>, has_password: bool) -> anyhow::Result<()> {
    let settings = VncServer {
        address: "unix:nowhere".into(),
        user: None,
        password: has_password.then(|| "secret".into()),
        trust: None,
        has_thumbnail: true,
        allows_unencrypted: false,
    };
    let stream = tokio::io::join(std::io::Cursor::new(server), tokio::io::sink());
    let connection = handshake::run(Box::new(stream), &settings, None, &[]).await?;
    let mut size = connection.size;
    let (sender, mut pieces) = mpsc::channel(1);
    let check = async move {
        let mut thumbnail = ThumbnailBuilder::new(size);
        while let Some(piece) = pieces.recv().await {
            match piece {
                Piece::Size(new) => {
                    size = new;
                    thumbnail = ThumbnailBuilder::new(new);
                }
                Piece::Pixels(area, pixels) => {
                    assert!(size.rect().contains(area) && pixels.len() == area.area());
                    thumbnail.add(area, &pixels);
                }
                _ => {}
            }
        }
        thumbnail.finish();
    };
    tokio::join!(updates::read(connection.stream, connection.size, sender), check).0
}

/// The server's side of the handshake, up to the end of ServerInit.
fn greeting(choose: &mut Choices, has_password: bool) -> Vec<u8> {
    let minor = choose.pick(&[8, 7, 3]);
    let version = format!("RFB 003.00{minor}\n").into_bytes();
    let security_type = if has_password { security::VNC_AUTH } else { security::NONE };
    let types = if minor == 3 { vec![0, 0, 0, security_type] } else { vec![1, security_type] };
    let challenge = if has_password { vec![0; 16] } else { Vec::new() };
    let result = if has_password || minor == 8 { vec![0; 4] } else { Vec::new() };
    let init = Message::Init { size: Size::new(200, 150), name: "x" }.encode();
    choose.spoil([version, types, challenge, result, init].concat())
}

/// An update of one rectangle.
fn update(choose: &mut Choices, zlib: &mut Compress) -> Vec<u8> {
    use encoding::{ALPHA_CURSOR, COPY_RECT, CURSOR, DESKTOP_SIZE, LAST_RECT, RAW, TIGHT, ZRLE};
    let area = Rect::new(choose.word(), choose.word(), choose.word(), choose.word());
    let kind = choose.pick(&[
        ZRLE,
        ZRLE,
        ZRLE,
        TIGHT,
        TIGHT,
        RAW,
        COPY_RECT,
        ALPHA_CURSOR,
        CURSOR,
        DESKTOP_SIZE,
        LAST_RECT,
    ]);
    let pixels = vec![0; area.area().min(1024) * 4];
    let body = match kind {
        ZRLE => {
            let tiles = choose.bytes(120);
            let mut packed = Vec::with_capacity(256);
            zlib.compress_vec(tiles, &mut packed, FlushCompress::Sync).unwrap();
            [&(packed.len() as u32).to_be_bytes(), &packed[..]].concat()
        }
        TIGHT => choose.bytes(40).to_vec(),
        RAW => pixels,
        COPY_RECT => vec![0; 4],
        ALPHA_CURSOR => [vec![0; 4], pixels].concat(),
        CURSOR => [pixels, choose.bytes(16).to_vec()].concat(),
        _ => Vec::new(),
    };
    [Message::UpdateHeader { rectangles: 1 }.encode(), rect_header(area, kind), body].concat()
}
