//! Decoders that others wrote show the guest's pixels.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::json;
use vnc::{PixelFormat, VncConnector, VncEncoding, VncEvent, X11Event};

use super::{SERVE, serve};
use crate::input::{Device, INPUT};
use crate::support::{Backend, Browser, DEADLINE, Engine, Picture, TigerVnc, ensure, eventually};
use crate::vmm::Vm;
use crate::vmm::command::update_cursor;

/// Every lossy picture must reach this, in decibels.
const MIN_PSNR: f64 = 33.0;

/// Odd in both directions, and wider than a Tight rectangle may be.
pub fn card() -> Picture {
    Picture::test_card(2101, 531)
}

/// Shows that the viewer sees the card exactly, and then a change to it.
pub fn check_exact(vm: &mut Vm, mut picture: Picture, mut wait_for: impl FnMut(&Picture)) {
    vm.update(1, 0, 0, &picture);
    wait_for(&picture);
    for (x, y, patch) in [(3, 5, Picture::pattern(3, 1, 1)), (61, 59, Picture::test_card(131, 333))]
    {
        picture.paste(x, y, &patch);
        vm.update(1, x, y, &patch);
        wait_for(&picture);
    }
}

/// Has the guest show `frames` at `(x, y)`, over and over, for as long as `viewer` takes.
pub fn while_playing(vm: &mut Vm, (x, y): (u32, u32), frames: &[Picture], viewer: impl FnOnce()) {
    let (stop, stopped) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let is_running = |_: &&Picture| {
                stopped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout)
            };
            frames
                .iter()
                .cycle()
                .take_while(is_running)
                .for_each(|frame| vm.update(1, x, y, frame));
        });
        // A panic drops it too.
        let _stop = stop;
        viewer();
    });
}

/// Animates a window on the card until `counter` shows lossy coding. What moves must be close, what
/// does not must be exact all along, and once it stops all must be exact.
pub fn check_lossy(
    backend: &Backend,
    vm: &mut Vm,
    counter: &str,
    mut look: impl FnMut() -> Picture,
) {
    const FRAMES: u32 = 16;
    let Picture { width, height, .. } = backend.screenshot();
    let (card, window) = (Picture::test_card(width, height), [101, 75, width - 240, height - 220]);
    let frames: Vec<_> =
        (0..FRAMES).map(|frame| Picture::waves(window[2], window[3], frame)).collect();
    vm.update(1, 0, 0, &card);
    eventually(|| look().equals(&card));
    while_playing(vm, (window[0], window[1]), &frames, || {
        eventually(|| {
            ensure(backend.figure(&format!("/viewers/0/{counter}")) >= 20, || {
                format!("too few {counter}")
            })?;
            let mut seen = look();
            let psnr = frames.iter().map(|frame| seen.crop(window).psnr(frame)).fold(0.0, f64::max);
            seen.paste(window[0], window[1], &card.crop(window));
            seen.equals(&card).unwrap();
            eprintln!("{counter}: {psnr:.1} dB");
            ensure((MIN_PSNR..f64::INFINITY).contains(&psnr), || {
                format!("the moving part has {psnr} dB")
            })
        });
    });
    let last = backend.screenshot();
    eventually(|| look().equals(&last));
}

#[test]
fn vnc_rs_decodes_raw_zrle_and_tight_exactly() {
    let (backend, mut vm) = serve(&card(), "");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for encoding in [VncEncoding::Raw, VncEncoding::Zrle, VncEncoding::Tight] {
        let client = runtime.block_on(async {
            let socket = tokio::net::TcpStream::connect(backend.vnc_address(0)).await.unwrap();
            let connector = VncConnector::new(socket).set_auth_method(async { Ok(String::new()) });
            let connector = connector.add_encoding(encoding).set_pixel_format(PixelFormat::rgba());
            connector.build().unwrap().try_start().await.unwrap().finish().unwrap()
        });
        let mut seen = Picture::solid(2101, 531, 0);
        check_exact(&mut vm, card(), |expected| {
            while seen != *expected {
                let event = runtime.block_on(async {
                    client.input(X11Event::Refresh).await.unwrap();
                    tokio::time::timeout(DEADLINE, client.recv_event()).await
                });
                match event
                    .unwrap_or_else(|_| panic!("{encoding:?}: {:?}", seen.equals(expected)))
                    .unwrap()
                {
                    VncEvent::RawImage(rect, data) => seen.paste(
                        rect.x.into(),
                        rect.y.into(),
                        &Picture::from_rgb(rect.width.into(), rect.height.into(), &data, 4),
                    ),
                    event => assert!(matches!(event, VncEvent::SetResolution(_)), "{event:?}"),
                }
            }
        });
    }
}

#[test]
fn tigervnc_decodes_each_encoding_exactly_and_in_256_colours() {
    let (backend, mut vm) = serve(&card(), "");
    // The viewer takes the shape, so it is not in the picture.
    vm.create(2, &Picture::cursor());
    vm.cursor(update_cursor(0, 9, 9, 2, 5, 7));
    for encoding in ["Raw", "ZRLE", "Tight"] {
        // Half a step of two bits.
        for (colour, tolerance) in [("-FullColor=1", 0), ("-FullColor=0 -LowColorLevel=2", 43)] {
            let viewer = TigerVnc::start(
                &backend,
                2101,
                531,
                &format!("-NoJPEG -PreferredEncoding={encoding} {colour}"),
            );
            check_exact(&mut vm, card(), |expected| {
                viewer.wait_for(|seen| seen.is_near(expected, tolerance))
            });
            let viewers = backend.status()["viewers"].as_array().unwrap().clone();
            assert_eq!(viewers.last().unwrap()["encoding"], encoding.to_lowercase());
        }
    }
}

#[test]
#[cfg_attr(not(feature = "jpeg"), ignore = "built without JPEG")]
fn tigervnc_gets_jpeg_only_where_the_picture_moves() {
    let (backend, mut vm) = serve(&Picture::solid(640, 520, 0), "");
    let viewer = TigerVnc::start(&backend, 640, 520, "-QualityLevel=8");
    check_lossy(&backend, &mut vm, "jpeg_rects", || viewer.picture());
}

fn start_novnc(picture: &Picture) -> (Browser, Backend, Vm) {
    let mut browser = Browser::start();
    let origin = browser.run("return tools.origin");
    let (backend, mut vm) = Vm::start(&format!(
        "{SERVE} {INPUT} --paste immediate --keyboard-layout de --web-origin {}",
        origin.as_str().unwrap()
    ));
    vm.show(0, 1, picture);
    (browser, backend, vm)
}

fn connect_novnc(browser: &mut Browser, backend: &Backend, without: &[i32]) {
    let url = backend.url().replace("http", "ws").replace("/?", "/websockify?");
    browser.run(&format!("await tools.noVnc({}, {})", json!(url), json!(without)));
}

#[test]
fn novnc_decodes_tight_zrle_and_zlib_exactly() {
    let (mut browser, backend, mut vm) = start_novnc(&card());
    for (name, without) in [("tight", &[][..]), ("zrle", &[7]), ("zlib", &[7, 16])] {
        connect_novnc(&mut browser, &backend, without);
        check_exact(&mut vm, card(), |expected| browser.wait_for(expected));
        assert_eq!(
            backend.status()["viewers"].as_array().unwrap().last().unwrap()["encoding"],
            name
        );
    }
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn novnc_gets_h264_only_where_the_picture_moves() {
    let (mut browser, backend, mut vm) = start_novnc(&Picture::solid(640, 520, 0));
    connect_novnc(&mut browser, &backend, &[]);
    check_lossy(&backend, &mut vm, "h264_rects", || browser.canvas());
}

#[test]
fn novnc_types_and_pastes_beyond_latin_1() {
    let picture = Picture::pattern(300, 200, 1);
    let (mut browser, backend, _vm) = start_novnc(&picture);
    let mut keyboard = Device::connect(&backend, "keyboard");
    connect_novnc(&mut browser, &backend, &[]);
    browser.wait_for(&picture);
    browser.run("await page.focus('canvas'); await page.keyboard.press('KeyY'); await page.evaluate(() => rfb.clipboardPasteFrom('€y'))");
    keyboard.expect_keys("+21 -21  +100 +18 -18 -100  +44 -44");
}

#[test]
fn our_page_decodes_exactly() {
    let (backend, mut vm) = serve(&card(), "");
    let mut browser = Browser::open(&backend.url());
    check_exact(&mut vm, card(), |expected| browser.wait_for(expected));
}

#[test]
#[cfg_attr(not(all(feature = "h264", feature = "jpeg")), ignore = "built without H.264 or JPEG")]
fn our_page_takes_h264_where_the_browser_has_it_and_else_jpeg() {
    let (backend, mut vm) = serve(&Picture::solid(640, 520, 0), "");
    let mut browser = Browser::open(&backend.url());
    check_lossy(&backend, &mut vm, "h264_rects", || browser.canvas());
    browser.run("await page.addInitScript('delete window.VideoDecoder'); await page.reload()");
    check_lossy(&backend, &mut vm, "jpeg_rects", || browser.canvas());
    assert_eq!(backend.figure("/viewers/0/h264_rects"), 0);
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn novnc_and_our_page_join_the_stripes_of_a_large_video() {
    // Its window has just over a million pixels.
    let (mut browser, backend, mut vm) = start_novnc(&Picture::solid(1540, 1030, 0));
    connect_novnc(&mut browser, &backend, &[]);
    let check_stripes = |vm: &mut Vm, browser: &mut Browser| {
        check_lossy(&backend, vm, "h264_rects", || browser.canvas());
        assert_eq!(backend.status()["viewers"].as_array().unwrap().len(), 1);
    };
    check_stripes(&mut vm, &mut browser);
    check_stripes(&mut vm, &mut browser.visit(&backend.url()));
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn our_page_gets_a_video_around_text_that_stays_exact() {
    const HOLE: [u32; 4] = [128, 64, 384, 320];
    let text = Picture::noise(HOLE[2], HOLE[3], 0);
    let frames = Vec::from_iter((0..16).map(|frame| {
        let mut ring = Picture::waves(640, 448, frame);
        ring.paste(HOLE[0], HOLE[1], &text);
        ring
    }));
    for engine in [Engine::Chromium, Engine::Firefox] {
        let (backend, mut vm) = serve(&frames[0], "");
        let mut browser = Browser::headless(engine).visit(&backend.url());
        while_playing(&mut vm, (0, 0), &frames, || {
            eventually(|| {
                ensure(backend.figure("/viewers/0/h264_rects") >= 20, || "it is no video".into())?;
                let seen = browser.canvas();
                seen.crop(HOLE).equals(&text).unwrap();
                let psnr = frames.iter().map(|frame| seen.psnr(frame)).fold(0.0, f64::max);
                ensure((MIN_PSNR..f64::INFINITY).contains(&psnr), || format!("it has {psnr} dB"))
            })
        });
        browser.wait_for(&backend.screenshot());
    }
}

#[test]
fn a_scroll_is_copied_by_each_viewer() {
    let screen = |top: u32| {
        let mut screen = Picture::test_card(640, 520);
        screen.paste(50, 40, &Picture::noise(500, 400, top));
        screen
    };
    let (mut novnc, backend, mut vm) = start_novnc(&screen(100));
    connect_novnc(&mut novnc, &backend, &[]);
    let (tigervnc, mut page) =
        (TigerVnc::start(&backend, 640, 520, ""), Browser::open(&backend.url()));
    let mut show = |top| {
        let expected = screen(top);
        vm.update(1, 0, 0, &expected);
        tigervnc.wait_for(|seen| seen.equals(&expected));
        [&mut novnc, &mut page].into_iter().for_each(|browser| browser.wait_for(&expected));
        [0, 1, 2].map(|viewer| backend.figure(&format!("/viewers/{viewer}/bytes")))
    };
    let before = show(100);
    let after = [119, 138, 157, 150, 110].map(show)[4];
    // The 104 rows that come into view take 156 kB, and one whole window 600 kB.
    assert!(
        before.iter().zip(after).all(|(before, after)| after - before < 200_000),
        "{before:?} {after:?}"
    );
}
