//! What the gateway costs: the time that it adds, and its memory with many backends and viewers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::meter::{beat, milliseconds};
use crate::report::{Report, Samples, Target, in_turn};
use crate::support::{Backend, Gateway, Picture};
use crate::vmm::{Flavour, Vm};

const BACKENDS: usize = 200;
const VIEWERS: usize = 50;
const SCREEN: (u32, u32) = (1280, 800);
const GREETING: &[u8] = b"RFB 003.008\n\x01\x01";
const TIGHT_WITH_JPEG: [i32; 2] = [7, -25];

/// Both ends have the gateway's certificate.
fn connect(gateway: &Gateway, url: &str) -> WebSocket<impl Read + Write + use<>> {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(gateway.path("state/certificate.pem")).unwrap())
        .unwrap();
    #[allow(deprecated)]
    let config = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let tls = ClientConnection::new(
        Arc::new(config.with_no_client_auth()),
        "localhost".try_into().unwrap(),
    );
    let stream = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    stream.set_nodelay(true).unwrap();
    tungstenite::client(url.replace("https:", "wss:"), StreamOwned::new(tls.unwrap(), stream))
        .unwrap()
        .0
}

fn greet(socket: &mut WebSocket<impl Read + Write>, encodings: &[i32]) {
    let list: Vec<u8> = encodings.iter().flat_map(|it| it.to_be_bytes()).collect();
    socket
        .send(Message::binary([GREETING, &[2, 0, 0, encodings.len() as u8], &list].concat()))
        .unwrap();
}

/// The URL of a machine's console, through a link.
fn link(gateway: &Gateway, name: &str, options: &str) -> String {
    gateway.url() + &gateway.link(format!("{name} {options}").trim())
}

fn show(backend: &Backend) -> Vm {
    let mut vm = Vm::connect(backend, Flavour::Qemu);
    vm.show(0, 1, &Picture::waves(SCREEN.0, SCREEN.1, 0));
    vm
}

pub fn measure(report: &mut Report) {
    let gateway = Gateway::start("");
    measure_delay(&gateway, report);
    measure_memory(&gateway, report);
}

/// There and back, with a fence that the backend echoes.
fn measure_delay(gateway: &Gateway, report: &mut Report) {
    let certificate = gateway.path("state/certificate.pem").display().to_string();
    let options =
        format!("--renderer 2d --web 127.0.0.1:0 --tls-cert {certificate} --tls-key {certificate}");
    let backend = gateway.backend("timed", &options);
    let _vm = show(&backend);
    let [control, watch] =
        ["--control", ""].map(|options| link(gateway, "timed", options) + "websockify");
    let direct = backend.url().replace("/?", "/websockify?");
    let [direct, control, watch] = in_turn(5, [&direct, &control, &watch], |url| {
        let mut socket = connect(gateway, url);
        greet(&mut socket, &[-312]);
        let echo = |_| {
            milliseconds(|| {
                socket.send(Message::binary(b"\xf8\0\0\0\x80\0\0\0\x04echo".to_vec())).unwrap();
                while !socket.read().unwrap().into_data().ends_with(b"echo") {}
            })
        };
        let times = Samples(beat(200, 400).map(echo).collect());
        [times.median(), times.percentile(99)]
    });
    report.figure("A round trip to a backend over TLS, ms", &direct[0], None);
    for (who, through) in [("someone in control", control), ("a watcher", watch)] {
        for (index, which) in ["median", "99th percentile"].into_iter().enumerate() {
            let added = Samples(
                through[index].0.iter().zip(&direct[index].0).map(|(a, b)| a - b).collect(),
            );
            report.figure(
                &format!("What the gateway adds to it for {who}, {which}, ms"),
                &added,
                Some(Target::AtMost(1.0)),
            );
        }
    }
}

/// Each viewer has a session and a moving picture of its own, while someone lists, scrapes and logs in.
fn measure_memory(gateway: &Gateway, report: &mut Report) {
    let names: Vec<_> = (0..BACKENDS).map(|index| format!("vm-{index}")).collect();
    let backends: Vec<_> =
        names.iter().map(|name| gateway.backend(name, "--renderer 2d")).collect();
    let (mut vms, is_over): (Vec<_>, _) =
        (backends.iter().map(show).collect(), &AtomicBool::new(false));
    let mut lists = Samples::default();
    std::thread::scope(|scope| {
        for (index, name) in names[..VIEWERS].iter().enumerate() {
            let console = link(gateway, name, if index % 2 == 0 { "--control" } else { "" });
            let [mut session, mut pictures] = ["session", "websockify"]
                .map(|route| connect(gateway, &format!("{console}{route}")));
            scope.spawn(move || while !is_over.load(SeqCst) && session.read().is_ok() {});
            greet(&mut pictures, &TIGHT_WITH_JPEG);
            let request = [vec![3, 1], crate::rfb::shorts(&[0, 0, SCREEN.0, SCREEN.1])].concat();
            scope.spawn(move || {
                while pictures
                    .send(Message::binary(request.clone()))
                    .and_then(|()| pictures.read())
                    .is_ok()
                {}
            });
        }
        for round in 0..10 {
            gateway.log_in(&format!("user-{round}"), "--may-watch *");
            let (user, part) = (format!("user-{round}"), Picture::waves(320, 200, round + 1));
            vms[..VIEWERS].iter_mut().for_each(|vm| vm.update(1, 0, 0, &part));
            lists.0.push(milliseconds(|| {
                assert_eq!(gateway.card(&user, &names[BACKENDS - 1])["state"], "running")
            }));
            for name in &names[round as usize * BACKENDS / 10..][..BACKENDS / 10] {
                assert_eq!(gateway.get(&user, &format!("m/{name}/thumbnail")).status, 200);
            }
            assert!(
                gateway
                    .get(&user, "metrics")
                    .text()
                    .contains(&format!("virtgpud_gateway_sockets {}\n", 2 * VIEWERS))
            );
        }
        let peak = Samples(vec![gateway.process.figure("VmHWM") as f64 / 1024.0]);
        report.figure(
            &format!(
                "The gateway's peak memory with {BACKENDS} backends and {VIEWERS} viewers, MiB"
            ),
            &peak,
            Some(Target::AtMost(150.0)),
        );
        is_over.store(true, SeqCst);
        drop(backends);
    });
    report.figure(&format!("Listing those {BACKENDS}, ms"), &lists, None);
}
