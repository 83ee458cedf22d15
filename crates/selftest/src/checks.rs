//! The checks that each renderer goes through, once its backend has started.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_control::{ApiError, ErrorCode, VulkanProblem};
use virtgpud_host::probe;
use virtgpud_ipc::renderer::HostDevice;
use virtgpud_launch::Backend;
use virtgpud_sandbox::Mode;
use virtgpud_screen::limits::MAX_REFRESH_RATE;
use virtgpud_screen::{Image, RGB_MASK, Size, png};
use virtgpud_test_vmm::command::{self, BGRX, CAPSET_VIRGL2};

use crate::guest::{Guest, flip, whole};
use crate::limits::SELFTEST_DEADLINE;
use crate::picture::{compare, pattern, texel};
use crate::report::{Check, Outcome};
use crate::scene::{self, Scene};
use crate::window::Window;
use crate::{Attachment, buffers, moves, vulkan};

/// The size of the pictures whose every pixel is checked.
const SMALL: Size = Size::new(256, 256);
/// A frame that takes this long is still being drawn when a read that does not wait would come.
const SLOW_FRAME: Duration = Duration::from_millis(20);
/// The search for a slow frame gives up at this many triangles.
const MAX_REPEATS: u32 = 1 << 20;
/// How long a frame rate is measured.
const RATE_TIME: Duration = Duration::from_millis(700);

#[derive(Clone, Copy)]
enum Kind {
    TwoD,
    OpenGl,
    Fences,
    Readback,
    Tiles,
    DmaBuf,
    Vulkan,
    Buffers,
    Encoder,
    Rate(Size),
    Restart,
    Move,
}

/// The checks for a backend that is attached so, in the order in which they run, with their names in the report.
fn checks_for(attachment: Attachment) -> Vec<(&'static str, Kind)> {
    match attachment {
        Attachment::VhostUser => vec![
            ("2d", Kind::TwoD),
            ("opengl", Kind::OpenGl),
            ("fences", Kind::Fences),
            ("readback", Kind::Readback),
            ("tiles", Kind::Tiles),
            ("dma-buf", Kind::DmaBuf),
            ("vulkan", Kind::Vulkan),
            ("encoder", Kind::Encoder),
            ("restart", Kind::Restart),
            ("1080p", Kind::Rate(Size::new(1920, 1080))),
            ("4k", Kind::Rate(Size::new(3840, 2160))),
        ],
        Attachment::VhostUserWithVulkan => vec![("buffers", Kind::Buffers)],
        Attachment::VhostUserWithCommonFeatures => vec![("move", Kind::Move)],
        Attachment::VfioUser => {
            vec![("vfio-vulkan", Kind::Vulkan), ("vfio-buffers", Kind::Buffers)]
        }
    }
}

/// The results of the checks for `attachment`, if none of them can run.
pub fn all_with(attachment: Attachment, outcome: Outcome, detail: &str) -> Vec<Check> {
    let checks = checks_for(attachment).into_iter();
    checks.map(|(name, _)| Check::new(name, outcome, detail.to_owned())).collect()
}

/// What a check has found, if it has not failed.
enum Finding {
    Works(String),
    FramesPerSecond(u32),
    Skipped(String),
}

fn works(detail: &str) -> Result<Finding> {
    Ok(Finding::Works(detail.into()))
}

/// A running backend to check.
pub struct Subject<'a> {
    pub backend: &'a Backend,
    /// The GPU that the backend renders on, or `None` for software.
    pub gpu: Option<&'a HostDevice>,
    pub attachment: Attachment,
}

impl Subject<'_> {
    /// Runs every check. After one has hung, the rest are skipped, since they would hang too.
    pub async fn check_all(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        let mut guest = None;
        let mut hung_check = None;
        for (name, kind) in checks_for(self.attachment) {
            let began = Instant::now();
            let finding = match hung_check {
                Some(other) => Ok(Finding::Skipped(format!("the check {other} has hung"))),
                None => self.check(kind, &mut guest).await,
            };
            checks.push(match finding {
                Ok(Finding::Works(detail)) => Check::new(name, Outcome::Passed, detail),
                Ok(Finding::Skipped(reason)) => Check::new(name, Outcome::Skipped, reason),
                Ok(Finding::FramesPerSecond(rate)) => {
                    let detail = format!("{rate} frames a second, of at most {MAX_REFRESH_RATE}");
                    let mut check = Check::new(name, Outcome::Passed, detail);
                    check.frames_per_second = Some(rate);
                    check
                }
                Err(error) => {
                    hung_check = (began.elapsed() >= SELFTEST_DEADLINE).then_some(name);
                    Check::new(name, Outcome::Failed, format!("{error:#}"))
                }
            });
        }
        checks
    }

    /// Runs one check in the guest `kept`, or else in a new one, which gets a fresh renderer.
    /// The guest is kept for the next check only if this one does not fail.
    async fn check(&self, kind: Kind, kept: &mut Option<Guest>) -> Result<Finding> {
        let mut guest = match kept.take() {
            Some(guest) => guest,
            None if self.attachment == Attachment::VfioUser => {
                Guest::connect_vfio_user(&self.backend.gpu_socket())?
            }
            None => Guest::connect_vhost_user(&self.backend.gpu_socket())?,
        };
        let finding = match kind {
            Kind::TwoD => self.two_d(&mut guest).await,
            Kind::OpenGl => self.opengl(&mut guest).await,
            Kind::Fences => fences(&mut guest),
            Kind::Readback => self.readback(&mut guest).await,
            Kind::Tiles => self.tiles(&mut guest).await,
            Kind::DmaBuf => self.dmabuf(&mut guest),
            Kind::Vulkan => self.vulkan(&mut guest).await,
            Kind::Buffers => self.buffers(&mut guest),
            Kind::Encoder => self.encoder().await,
            Kind::Restart => self.restart(&mut guest).await,
            Kind::Move => self.tour(&mut guest).await,
            Kind::Rate(size) => rate(&mut guest, size),
        }?;
        *kept = Some(guest);
        Ok(finding)
    }

    async fn screenshot(&self) -> Result<Image> {
        Ok(png::decode(&self.backend.client.screenshot(0, false).await?.0)?)
    }

    async fn two_d(&self, guest: &mut Guest) -> Result<Finding> {
        let resource = guest.new_id();
        let backing = guest.store(&pattern(SMALL))?;
        guest.run([
            command::create_2d(resource, BGRX, SMALL.width, SMALL.height),
            backing.attach_to(resource),
            command::transfer_2d(resource, whole(SMALL), 0),
        ])?;
        guest.run(flip(resource, SMALL))?;
        compare(&self.screenshot().await?, SMALL, |x, y| Some(texel(x, y)))?;
        works("a picture in guest memory reaches a screenshot")
    }

    /// Draws `frames` frames of a new scene, and checks that a screenshot shows the last.
    async fn show_scene(&self, guest: &mut Guest, frames: u64) -> Result<Scene> {
        let mut scene = Scene::new(guest, SMALL)?;
        guest.run((1..=frames).map(|fence| scene.draw(1).fenced(fence)))?;
        guest.run(scene.flip())?;
        scene.check(&self.screenshot().await?)?;
        Ok(scene)
    }

    async fn opengl(&self, guest: &mut Guest) -> Result<Finding> {
        self.show_scene(guest, 1).await?;
        works("shaders draw a textured triangle exactly")
    }

    async fn readback(&self, guest: &mut Guest) -> Result<Finding> {
        let (mut scene, repeats) = slow_scene(guest)?;
        for _ in 0..3 {
            guest.run([scene.draw(repeats), scene.draw(1)].into_iter().chain(scene.flip()))?;
            scene.check(&self.screenshot().await?)?;
        }
        works("a screenshot waits for drawing that has no fence")
    }

    async fn tiles(&self, guest: &mut Guest) -> Result<Finding> {
        if self.gpu.is_none() {
            return Ok(Finding::Skipped("the CPU's pictures cross no bus".into()));
        }
        let bytes_so_far =
            async || anyhow::Ok(self.backend.client.status().await?.device.readback_bytes);
        let scene = self.show_scene(guest, 1).await?;
        let before = bytes_so_far().await?;
        guest.run(scene.flip())?;
        scene.check(&self.screenshot().await?)?;
        if bytes_so_far().await? > before {
            return Ok(Finding::Skipped("this driver's pictures are read back whole".into()));
        }
        works("the GPU finds what has changed, and sends only that")
    }

    fn dmabuf(&self, guest: &mut Guest) -> Result<Finding> {
        let Some(gpu) = self.gpu else {
            return Ok(Finding::Skipped("the CPU has no dma-bufs".into()));
        };
        let mut scene = Scene::new(guest, scene::TEXTURE)?;
        let mut window = Window::open(guest, true)?;
        guest.run([scene.draw(1).fenced(1)])?;
        guest.run(scene.flip())?;
        let Some((file, layout)) = window.next_dmabuf(scene.size)? else {
            let reason = "the driver exports none that QEMU can take, so a window gets pixels";
            return Ok(Finding::Skipped(reason.into()));
        };
        let pixels = probe::import(gpu, file, layout)?;
        scene.check(&Image { size: layout.size, pixels })?;
        works(&format!("another process imports one, with the modifier {:#x}", layout.modifier))
    }

    async fn encoder(&self) -> Result<Finding> {
        let lacks_feature = |error: &ApiError| error.code == ErrorCode::NotImplemented;
        let encoder = match self.backend.client.try_encoder().await {
            Err(error) if error.downcast_ref().is_some_and(lacks_feature) => {
                return Ok(Finding::Skipped("built without H.264".into()));
            }
            encoder => encoder?,
        };
        if let Some(cause) = self.backend.client.status().await?.processes.encoder.last_failure {
            bail!("the encoder {cause}");
        }
        works(&format!("{encoder} records a video"))
    }

    /// Whether a second backend, without the sandbox, finds a Vulkan device.
    async fn has_vulkan_unconfined(&self) -> bool {
        let Ok(backend) = super::start(self.gpu, self.attachment, Mode::Off).await else {
            return false;
        };
        let has_vulkan = backend.status.renderer.vulkan.device.is_some();
        backend.stop().await;
        has_vulkan
    }

    async fn vulkan(&self, guest: &mut Guest) -> Result<Finding> {
        let found = &self.backend.status.renderer.vulkan;
        if let Some(problem) = &found.problem {
            match found.code {
                Some(VulkanProblem::NoDriver) if self.has_vulkan_unconfined().await => {
                    bail!("the Vulkan driver works only outside the sandbox")
                }
                Some(
                    VulkanProblem::NoDriver | VulkanProblem::NoImport | VulkanProblem::Unsupported,
                ) => {
                    return Ok(Finding::Skipped(problem.clone()));
                }
                _ => bail!("{problem}"),
            }
        }
        let (blob, picture) = vulkan::draw(guest)?;
        let check = |picture| compare(&picture, vulkan::SIZE, |_, y| Some(vulkan::colour(y)));
        check(picture).context("in the guest's mapping")?;
        let Size { width, height } = vulkan::SIZE;
        guest.run([
            command::scanout_blob(blob, width, height, vulkan::STRIDE, 0),
            command::flush(blob, whole(vulkan::SIZE)),
        ])?;
        check(self.screenshot().await?).context("on the screen")?;
        let device = found.device.as_deref().unwrap_or_default();
        works(&format!("{device} fills memory that the guest maps and shows"))
    }

    fn buffers(&self, guest: &mut Guest) -> Result<Finding> {
        if let Some(problem) = &self.backend.status.renderer.buffer_storage_problem {
            return Ok(Finding::Skipped(problem.clone()));
        }
        buffers::copy(guest)?;
        works("OpenGL copies between buffers that stay mapped in the guest")
    }

    async fn restart(&self, guest: &mut Guest) -> Result<Finding> {
        let mut scene = self.show_scene(guest, 1).await?;
        let client = &self.backend.client;
        let before = client.status().await?;
        let pid = before.processes.renderer.pid.and_then(|pid| Pid::from_raw(pid.cast_signed()));
        kill_process(pid.context("there is no renderer")?, Signal::ABORT)?;
        let began = Instant::now();
        while client.status().await?.device.gpu_resets == before.device.gpu_resets {
            ensure!(began.elapsed() < SELFTEST_DEADLINE, "the renderer's end has gone unnoticed");
            sleep(CHILD_POLL).await;
        }
        self.check_goes_on(guest, &mut scene).await?;
        let time = began.elapsed().as_millis();
        works(&format!("after a crash, a context draws on in a new renderer within {time} ms"))
    }

    async fn tour(&self, guest: &mut Guest) -> Result<Finding> {
        // A move is refused only for what the guest knows of.
        guest.run([command::capset(CAPSET_VIRGL2, 2)])?;
        let mut scene = self.show_scene(guest, 1).await?;
        let mut places = Vec::new();
        for request in moves::tour(self.gpu) {
            let answer = self.backend.client.rebind(&request).await?;
            let place = answer.renderer.gpu.unwrap_or("the CPU".into());
            self.check_goes_on(guest, &mut scene).await.with_context(|| format!("on {place}"))?;
            places.push(place);
        }
        works(&format!("a context draws on in a new renderer on {}", places.join(", then on ")))
    }

    /// Checks that a new renderer has a scene's last frame, and draws its next.
    async fn check_goes_on(&self, guest: &mut Guest, scene: &mut Scene) -> Result<()> {
        guest.run(scene.flip())?;
        scene.check(&self.screenshot().await?).context("the picture was not kept")?;
        guest.run([scene.draw(1).fenced(2)].into_iter().chain(scene.flip()))?;
        scene.check(&self.screenshot().await?).context("the context has not gone on")
    }
}

/// Creates a scene, and finds how many repeats of its triangle make a frame slow.
fn slow_scene(guest: &mut Guest) -> Result<(Scene, u32)> {
    let mut scene = Scene::new(guest, SMALL)?;
    // This frame compiles the shaders.
    guest.run([scene.draw(1).fenced(1)])?;
    let mut repeats = 1;
    loop {
        let began = Instant::now();
        guest.run([scene.draw(repeats).fenced(1)])?;
        if began.elapsed() >= SLOW_FRAME || repeats >= MAX_REPEATS {
            return Ok((scene, repeats));
        }
        repeats *= 2;
    }
}

fn fences(guest: &mut Guest) -> Result<Finding> {
    let (mut scene, repeats) = slow_scene(guest)?;
    let reader = guest.new_id();
    let backing = guest.store(&pattern(SMALL))?;
    guest.run([
        command::create_context(reader),
        command::attach_resource(reader, scene.resource),
        backing.attach_to(scene.resource),
    ])?;
    // A quick frame after a slow one would overtake it, if fences could pass out of order.
    let frames = [(1, repeats), (2, 1), (3, repeats), (4, 1)];
    let replies = guest.run(frames.map(|(fence, repeats)| scene.draw(repeats).fenced(fence)))?;
    let order: Vec<_> = replies.iter().map(|reply| reply.fence.unwrap_or_default()).collect();
    ensure!(order == [1, 2, 3, 4], "they have passed in the order {order:?}");
    let download = command::transfer_3d(false, reader, scene.resource, whole(SMALL), 0);
    guest.run([download.fenced(5)])?;
    scene.check(&guest.load(backing)?)?;
    works("they pass in order, and another context then reads the finished frame")
}

/// Measures how fast frames are drawn, read back and delivered to a window, one after the other.
fn rate(guest: &mut Guest, size: Size) -> Result<Finding> {
    let mut scene = Scene::new(guest, size)?;
    let mut window = Window::open(guest, false)?;
    let mut deliver_frame = || {
        guest.run([scene.draw(1)].into_iter().chain(scene.flip()))?;
        let found = window.next_corner(size)? & RGB_MASK;
        let right = scene.background();
        ensure!(found == right, "the background is #{found:06x}, and not #{right:06x}");
        Ok(())
    };
    // The first frame compiles the shaders, so it is not timed.
    deliver_frame()?;
    let began = Instant::now();
    let mut frames = 0;
    while began.elapsed() < RATE_TIME {
        deliver_frame()?;
        frames += 1;
    }
    let rate = f64::from(frames) / began.elapsed().as_secs_f64();
    Ok(Finding::FramesPerSecond(rate.round() as u32))
}
