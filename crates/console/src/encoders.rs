//! Which H.264 encoder the supervisor has chosen, and the way to it.
#![cfg_attr(not(feature = "h264"), allow(dead_code))]

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use virtgpud_base::sync::lock;
use virtgpud_control::EncoderInfo;
use virtgpud_ipc::console::{EncoderRequest, Request};
use virtgpud_ipc::encoder::{NewStream, Offer};
use virtgpud_ipc::{AsyncSender, Sender};

/// What all videos of a console share. By default, they use OpenH264.
#[derive(Default)]
pub struct Encoders {
    /// `None` once the supervisor has been asked to choose.
    unasked: Mutex<Option<AsyncSender<Request>>>,
    supervisor: Option<AsyncSender<Request>>,
    /// `None` until it has chosen.
    chosen: watch::Sender<Option<Chosen>>,
}

struct Chosen {
    info: EncoderInfo,
    program: Option<Arc<Program>>,
}

/// The encoder's program, while it runs.
pub struct Program {
    offer: u64,
    streams: Mutex<Sender<NewStream>>,
    has_failed: AtomicBool,
}

impl Encoders {
    pub fn new(supervisor: AsyncSender<Request>) -> Self {
        let unasked = Mutex::new(Some(supervisor.clone()));
        Self { unasked, supervisor: Some(supervisor), chosen: watch::Sender::default() }
    }

    /// Has the supervisor choose an encoder, unless it has been asked before.
    pub fn prepare(&self) {
        if let Some(supervisor) = lock(&self.unasked).take() {
            supervisor.post(&Request::Encoder(EncoderRequest::Choose));
        }
    }

    /// Returns once the supervisor has chosen, which takes it a limited time.
    pub async fn wait_for_choice(&self) {
        self.prepare();
        let _ = self.chosen.subscribe().wait_for(Option::is_some).await;
    }

    /// Takes the supervisor's choice, which running videos follow at their next frame.
    pub fn accept(&self, Offer { number, info, streams }: Offer) {
        let program = streams.map(|streams| {
            let streams = Mutex::new(streams.split().0);
            Arc::new(Program { offer: number, streams, has_failed: false.into() })
        });
        self.chosen.send_replace(Some(Chosen { info, program }));
    }

    /// The choice, for `status`.
    pub fn info(&self) -> Option<EncoderInfo> {
        self.chosen.borrow().as_ref().map(|chosen| chosen.info.clone())
    }

    /// The program that videos should use now, if any.
    pub fn program(&self) -> Option<Arc<Program>> {
        let program = self.chosen.borrow().as_ref()?.program.clone()?;
        (!program.has_failed.load(Relaxed)).then_some(program)
    }

    /// Takes `program` out of use, and has the supervisor end it. `cause` follows the words "the encoder".
    pub fn give_up(&self, program: &Program, cause: String) {
        let is_first = !program.has_failed.swap(true, Relaxed);
        if let Some(supervisor) = self.supervisor.as_ref().filter(|_| is_first) {
            let offer = program.offer;
            supervisor.post(&Request::Encoder(EncoderRequest::Failed { offer, cause }));
        }
    }
}

impl Program {
    /// Sends the program a new stream. This never waits.
    pub fn open(&self, stream: &NewStream) -> io::Result<()> {
        let mut streams = lock(&self.streams);
        streams.queue(stream)?;
        streams.flush()
    }
}
