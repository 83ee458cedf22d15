//! Choosing the H.264 encoder for a console, and running the program that has it.
//!
//! Each codec is tried in a process of its own, since a driver may crash or hang. A GPU's encoder is used only while
//! the VM renders on that GPU, so that leases and draining cover it too.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use log::{error, info};
use tokio::process::Command;
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;
use virtgpud_base::logging::one_line;
use virtgpud_control::{EncoderInfo, ProcessStatus, Processes};
use virtgpud_ipc::console::{EncoderRequest, Event};
use virtgpud_ipc::encoder::{
    Codec, EncoderChoice, NewStream, Offer, PROGRAM, PROTOCOL, Setup, Trial,
};
use virtgpud_ipc::renderer::{HostDevice, Route};
use virtgpud_ipc::{AsyncSender, Endpoint, Role};
use virtgpud_sandbox::SandboxStatus;

use crate::child::{Child, describe_exit};
use crate::limits::ENCODER_TRIAL_DEADLINE;
use crate::renderer::Binding;

const BUILT_IN: &str = "openh264";

/// The encoder's program, if it is installed beside ours and `choice` has a use for it.
pub fn find_program(choice: EncoderChoice) -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?.with_file_name(PROGRAM);
    (choice != EncoderChoice::Openh264 && program.exists()).then_some(program)
}

pub struct Encoders<'a> {
    pub choice: EncoderChoice,
    /// From [`find_program`].
    pub program: Option<PathBuf>,
    pub sandbox: SandboxStatus,
    pub binding: &'a RefCell<Binding>,
    /// Notified when the VM has got another place to render.
    pub moved: &'a Notify,
    pub processes: &'a RefCell<Processes>,
}

/// An encoder that has passed its trial.
struct Running {
    codec: Codec,
    child: Child,
    streams: Endpoint<NewStream, ()>,
}

/// Why an offer no longer holds.
enum Ending {
    Moved,
    /// The words follow "the encoder".
    Failed(String),
}

impl Encoders<'_> {
    /// Makes offers to one console. Dropping the future ends the encoder.
    pub async fn serve(
        &self,
        console: &AsyncSender<Event>,
        mut requests: mpsc::Receiver<EncoderRequest>,
    ) -> Infallible {
        let mut number = 0;
        let mut offer = |name: &str, reason, streams| {
            number += 1;
            let info = EncoderInfo { name: name.into(), reason };
            console.post(&Event::Encoder(Offer { number, info, streams }));
            number
        };
        if self.program.is_some() {
            // Loading libavcodec takes time and memory, and a VM that only runs tests may never need it.
            requests.recv().await;
        }
        loop {
            let gpu = self.gpu();
            let mut problems = Vec::new();
            let Some(Running { codec, mut child, streams }) =
                self.choose(&gpu, &mut problems).await
            else {
                offer(BUILT_IN, Some(problems.join("; ")), None);
                self.wait_for_move(&gpu).await;
                continue;
            };
            info!("video encoder: {}", codec.name());
            self.processes.borrow_mut().encoder.pid = Some(child.pid());
            let reason = (!problems.is_empty()).then(|| problems.join("; "));
            let number = offer(codec.name(), reason, Some(streams));
            let ending = tokio::select! {
                () = self.wait_for_move(&gpu) => Ending::Moved,
                Ok(status) = child.wait() => Ending::Failed(describe_exit(status)),
                Some(cause) = next_failure(&mut requests, number) => Ending::Failed(cause),
            };
            self.processes.borrow_mut().encoder.pid = None;
            match ending {
                Ending::Moved => {
                    offer(BUILT_IN, Some("the VM has only just moved".into()), None);
                    child.end().await;
                }
                Ending::Failed(cause) => {
                    self.record_failure(&cause);
                    offer(BUILT_IN, Some(format!("{} {cause}", codec.name())), None);
                    child.end().await;
                    // Each further failure would hold a video up again, so only another GPU gets a chance.
                    self.wait_for_move(&gpu).await;
                }
            }
        }
    }

    fn gpu(&self) -> Option<HostDevice> {
        self.binding.borrow().place.options.target.as_ref()?.gpu().cloned()
    }

    async fn wait_for_move(&self, from: &Option<HostDevice>) {
        while self.binding.borrow().place.gpu() == from.as_ref().map(|gpu| gpu.id.as_str()) {
            self.moved.notified().await;
        }
    }

    fn record_failure(&self, cause: &str) {
        error!("the video encoder {cause}; OpenH264 takes over");
        let status = &mut self.processes.borrow_mut().encoder;
        let failures = status.failures + 1;
        *status = ProcessStatus { pid: None, failures, last_failure: Some(cause.into()) };
    }

    /// Starts the best codec that works, and notes in `problems` why it is no better one.
    async fn choose(
        &self,
        gpu: &Option<HostDevice>,
        problems: &mut Vec<String>,
    ) -> Option<Running> {
        let codecs = match candidates(self.choice, gpu.clone()) {
            Ok(codecs) => codecs,
            Err(problem) => {
                problems.push(problem.into());
                return None;
            }
        };
        let Some(program) = &self.program else {
            problems.push(format!("the others need {PROGRAM}, which is not installed"));
            return None;
        };
        for codec in codecs {
            let name = codec.name();
            match self.try_codec(Command::new(program), codec).await {
                Ok(running) => return Some(running),
                Err(cause) => {
                    let problem = one_line(&format!("{name} does not work: {cause:#}"));
                    info!("the video encoder {problem}");
                    problems.push(problem);
                }
            }
        }
        None
    }

    async fn try_codec(&self, mut command: Command, codec: Codec) -> Result<Running> {
        let (streams, far_streams) = virtgpud_ipc::pair()?;
        let (trial, far_trial) = virtgpud_ipc::pair::<(), Trial>()?;
        command.arg(PROTOCOL);
        if let Codec::Nvenc(gpu) = &codec {
            command.envs(virtgpud_host::drivers::cuda_environment(gpu));
        }
        let sandbox = self.sandbox.clone();
        let setup = Setup { codec: codec.clone(), sandbox, trial: far_trial, streams: far_streams };
        let mut child = Child::start_program(command, Role::Encoder, setup)?;
        let (_, mut trial) = trial.split_async()?;
        match timeout(ENCODER_TRIAL_DEADLINE, trial.receive()).await {
            Ok(Ok(Trial(outcome))) => outcome.map_err(|cause| anyhow!(cause))?,
            Ok(Err(_)) => bail!("{PROGRAM} {}", child.end_after_hangup().await),
            Err(_) => bail!("it has encoded nothing in {ENCODER_TRIAL_DEADLINE:?}"),
        }
        Ok(Running { codec, child, streams })
    }
}

/// Waits until the console reports that the encoder of the offer with this `number` has failed.
async fn next_failure(
    requests: &mut mpsc::Receiver<EncoderRequest>,
    number: u64,
) -> Option<String> {
    loop {
        match requests.recv().await? {
            EncoderRequest::Failed { offer, cause } if offer == number => {
                return Some(one_line(&cause));
            }
            _ => {}
        }
    }
}

/// The codecs to try for a VM that renders on `gpu`, best first, or why there are none.
fn candidates(choice: EncoderChoice, gpu: Option<HostDevice>) -> Result<Vec<Codec>, &'static str> {
    let hardware = gpu.map(|gpu| match gpu.route {
        Route::EglDevice(_) => Codec::Nvenc(gpu),
        Route::Node(_) => Codec::Vaapi(gpu),
    });
    match (choice, hardware) {
        (EncoderChoice::Auto, hardware) => Ok(hardware.into_iter().chain([Codec::X264]).collect()),
        (EncoderChoice::Nvenc, Some(codec @ Codec::Nvenc(_)))
        | (EncoderChoice::Vaapi, Some(codec @ Codec::Vaapi(_))) => Ok(vec![codec]),
        (EncoderChoice::Nvenc, _) => Err("nvenc needs a VM that renders with NVIDIA's driver"),
        (EncoderChoice::Vaapi, _) => Err("vaapi needs a VM that renders on a GPU with Mesa"),
        (EncoderChoice::X264, _) => Ok(vec![Codec::X264]),
        (EncoderChoice::Openh264, _) => Err("chosen with --video-encoder"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gpu_that_renders_may_encode() {
        let names = |choice, route: Option<Route>| {
            let gpu = route.map(|route| HostDevice { id: "gpu".into(), route, model: None });
            Vec::from_iter(candidates(choice, gpu).unwrap_or_default().iter().map(Codec::name))
        };
        let nvidia = || Some(Route::EglDevice(0));
        let mesa = || Some(Route::Node("renderD128".into()));
        assert_eq!(names(EncoderChoice::Auto, nvidia()), ["nvenc", "x264"]);
        assert_eq!(names(EncoderChoice::Auto, mesa()), ["vaapi", "x264"]);
        assert_eq!(names(EncoderChoice::Auto, None), ["x264"]);
        assert_eq!(names(EncoderChoice::Vaapi, mesa()), ["vaapi"]);
        assert_eq!(names(EncoderChoice::X264, nvidia()), ["x264"]);
        assert!(names(EncoderChoice::Nvenc, mesa()).is_empty());
    }
}
