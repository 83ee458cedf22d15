//! A VNC server's bytes into the gateway's client.

use flate2::{Compress, Compression, FlushCompress};
use tokio::sync::mpsc;
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::gateway::VncServer;
use virtgpud_rfb::{encoding, rect_header};
use virtgpud_screen::{Rect, ThumbnailBuilder};

use super::updates::{self, PIXEL_FORMAT, Piece};
use super::{Workstation, handshake};

pub fn vnc_client(bytes: &[u8]) {
    let (choose, mut zlib) = (&mut Choices::new(bytes), Compress::new(Compression::none(), true));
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
    let (address, password) = ("unix:nowhere".into(), has_password.then(|| "secret".into()));
    let workstation = Workstation::new(VncServer {
        address,
        user: None,
        password,
        trust: None,
        has_thumbnail: true,
        allows_unencrypted: false,
    })?;
    let stream = tokio::io::join(std::io::Cursor::new(server), tokio::io::sink());
    let connection = handshake::run(Box::new(stream), &workstation, &[]).await?;
    let (mut size, (sender, mut pieces)) = (connection.size, mpsc::channel(1));
    let check = async move {
        let mut thumbnail = ThumbnailBuilder::new(size);
        while let Some(piece) = pieces.recv().await {
            match piece {
                Piece::Size(new) => (size, thumbnail) = (new, ThumbnailBuilder::new(new)),
                Piece::Pixels(area, pixels) => {
                    assert!(size.rect().contains(area) && pixels.len() == area.area());
                    thumbnail.add(area, &pixels);
                }
                _ => {}
            }
        }
    };
    tokio::join!(updates::read(connection.stream, connection.size, sender), check).0
}

/// Up to the end of ServerInit.
fn greeting(choose: &mut Choices, has_password: bool) -> Vec<u8> {
    let (minor, kind) = (choose.pick(&[8, 7, 3]), 1 + u8::from(has_password));
    let types = if minor == 3 { vec![0, 0, 0, kind] } else { vec![1, kind] };
    let (challenge, result) =
        (16 * usize::from(has_password), 4 * usize::from(has_password || minor == 8));
    let version = format!("RFB 003.00{minor}\n").into_bytes();
    let rest = [&[0, 200, 0, 150][..], &PIXEL_FORMAT, &[0, 0, 0, 1, b'x']].concat();
    choose.spoil([version, types, vec![0; challenge + result], rest].concat())
}

/// Of one rectangle.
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
            let (tiles, mut packed) = (choose.bytes(120), Vec::with_capacity(256));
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
    [vec![0, 0, 0, 1], rect_header(area, kind), body].concat()
}
