//! The checks of one backend.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_host::probe;
use virtgpud_host::venus::{NO_DRIVER, is_lack};
use virtgpud_ipc::renderer::HostDevice;
use virtgpud_launch::Backend;
use virtgpud_sandbox::Mode;
use virtgpud_screen::limits::MAX_REFRESH_RATE;
use virtgpud_screen::{Image, Size, png};

use super::report::{Check, Outcome};
use super::scene::{self, Scene, compare};
use super::vmm::Vmm;
use super::window::Window;
use super::{command, vulkan};
use crate::limits::SELFTEST_DEADLINE;

const SMALL: Size = Size::new(256, 256);
/// A frame that takes this long is not done by the time that a read without a wait would come.
const SLOW_FRAME: Duration = Duration::from_millis(20);
const MOST_REPEATS: u32 = 1 << 20;
const RATE_TIME: Duration = Duration::from_millis(700);

#[derive(Clone, Copy)]
enum Kind {
    TwoD,
    OpenGl,
    Fences,
    Readback,
    DmaBuf,
    Vulkan,
    Rate(Size),
    Restart,
}

const CHECKS: [(&str, Kind); 9] = [
    ("2d", Kind::TwoD),
    ("opengl", Kind::OpenGl),
    ("fences", Kind::Fences),
    ("readback", Kind::Readback),
    ("dma-buf", Kind::DmaBuf),
    ("vulkan", Kind::Vulkan),
    ("restart", Kind::Restart),
    ("1080p", Kind::Rate(Size::new(1920, 1080))),
    ("4k", Kind::Rate(Size::new(3840, 2160))),
];

enum Finding {
    Works(String),
    FramesPerSecond(u32),
    Skipped(String),
}

fn works(detail: &str) -> Result<Finding> {
    Ok(Finding::Works(detail.into()))
}

pub struct Subject<'a> {
    pub backend: &'a Backend,
    /// `None` for software.
    pub gpu: Option<HostDevice>,
}

impl Subject<'_> {
    pub async fn check_all(&self) -> Vec<Check> {
        let (mut checks, mut vmm, mut slow_failure) = (Vec::new(), None, None);
        for (name, kind) in CHECKS {
            let began = Instant::now();
            let finding = match slow_failure {
                Some(other) => Ok(Finding::Skipped(format!("the check {other} has hung"))),
                None => self.check(kind, &mut vmm).await,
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
                    slow_failure = (began.elapsed() >= SELFTEST_DEADLINE).then_some(name);
                    Check::new(name, Outcome::Failed, format!("{error:#}"))
                }
            });
        }
        checks
    }

    /// Only a VMM whose check has passed is kept for the next. A new one gets a fresh renderer.
    async fn check(&self, kind: Kind, kept: &mut Option<Vmm>) -> Result<Finding> {
        let mut vmm = kept.take().map_or_else(|| Vmm::connect(&self.backend.gpu_socket()), Ok)?;
        let finding = match kind {
            Kind::TwoD => self.two_d(&mut vmm).await,
            Kind::OpenGl => self.opengl(&mut vmm).await,
            Kind::Fences => fences(&mut vmm),
            Kind::Readback => self.readback(&mut vmm).await,
            Kind::DmaBuf => self.dmabuf(&mut vmm),
            Kind::Vulkan => self.vulkan(&mut vmm).await,
            Kind::Restart => self.restart(&mut vmm).await,
            Kind::Rate(size) => rate(&mut vmm, size),
        }?;
        *kept = Some(vmm);
        Ok(finding)
    }

    async fn screenshot(&self) -> Result<Image> {
        Ok(png::decode(&self.backend.client.screenshot(0, false).await?.0)?)
    }

    async fn two_d(&self, vmm: &mut Vmm) -> Result<Finding> {
        let resource = vmm.new_id();
        let backing = vmm.back(resource, &scene::pattern(SMALL))?;
        vmm.run([
            command::create_2d(resource, SMALL),
            backing,
            command::upload_2d(resource, SMALL),
        ])?;
        vmm.run(command::flip(resource, SMALL))?;
        compare(&self.screenshot().await?, SMALL, |x, y| Some(scene::texel(x, y)))?;
        works("a picture in guest memory reaches a screenshot")
    }

    /// Each of the `frames` has another background.
    async fn show_scene(&self, vmm: &mut Vmm, frames: u32) -> Result<Scene> {
        let mut scene = Scene::new(vmm, SMALL)?;
        vmm.run((1..=frames).map(|fence| scene.draw(1).fenced(fence)))?;
        vmm.run(scene.flip())?;
        scene.check(&self.screenshot().await?).map(|()| scene)
    }

    async fn opengl(&self, vmm: &mut Vmm) -> Result<Finding> {
        self.show_scene(vmm, 1).await?;
        works("shaders draw a textured triangle exactly")
    }

    async fn readback(&self, vmm: &mut Vmm) -> Result<Finding> {
        let (mut scene, repeats) = slow_scene(vmm)?;
        for _ in 0..3 {
            vmm.run([scene.draw(repeats), scene.draw(1)].into_iter().chain(scene.flip()))?;
            scene.check(&self.screenshot().await?)?;
        }
        works("a screenshot waits for drawing that has no fence")
    }

    fn dmabuf(&self, vmm: &mut Vmm) -> Result<Finding> {
        let Some(gpu) = &self.gpu else {
            return Ok(Finding::Skipped("the CPU has no dma-bufs".into()));
        };
        let mut scene = Scene::new(vmm, scene::TEXTURE)?;
        let mut window = Window::open(vmm, true)?;
        vmm.run([scene.draw(1).fenced(1)])?;
        vmm.run(scene.flip())?;
        let Some((file, layout)) = window.next_dmabuf(scene.size)? else {
            let reason = "the driver exports none that QEMU can take, so a window gets pixels";
            return Ok(Finding::Skipped(reason.into()));
        };
        let pixels = probe::import(gpu, file, layout).map_err(anyhow::Error::msg)?;
        scene.check(&Image { size: layout.size, pixels })?;
        works(&format!("another process imports one, with the modifier {:#x}", layout.modifier))
    }

    async fn has_vulkan_unconfined(&self) -> bool {
        let Ok(backend) = super::start(self.gpu.as_ref(), Mode::Off).await else { return false };
        let has_vulkan = backend.status.renderer.vulkan.device.is_some();
        backend.stop().await;
        has_vulkan
    }

    async fn vulkan(&self, vmm: &mut Vmm) -> Result<Finding> {
        let found = &self.backend.status.renderer.vulkan;
        match &found.problem {
            Some(lack) if lack == NO_DRIVER && self.has_vulkan_unconfined().await => {
                bail!("the Vulkan driver works only outside the sandbox")
            }
            Some(lack) if is_lack(lack) => return Ok(Finding::Skipped(lack.clone())),
            Some(problem) => bail!("{problem}"),
            None => {}
        }
        let (blob, picture) = vulkan::draw(vmm)?;
        let check = |picture| compare(&picture, vulkan::SIZE, |_, y| Some(vulkan::colour(y)));
        check(picture).context("in the guest's mapping")?;
        vmm.run(command::flip_blob(blob, vulkan::SIZE))?;
        check(self.screenshot().await?).context("on the screen")?;
        let device = found.device.as_deref().unwrap_or_default();
        works(&format!("{device} fills memory that the guest maps and shows"))
    }

    async fn restart(&self, vmm: &mut Vmm) -> Result<Finding> {
        let (scene, client) = (self.show_scene(vmm, 1).await?, &self.backend.client);
        let before = client.status().await?;
        let pid = before.processes.renderer.pid.and_then(|pid| Pid::from_raw(pid.cast_signed()));
        kill_process(pid.context("there is no renderer")?, Signal::KILL)?;
        let began = Instant::now();
        while client.status().await?.device.gpu_resets == before.device.gpu_resets {
            ensure!(began.elapsed() < SELFTEST_DEADLINE, "the renderer's end has gone unnoticed");
            sleep(CHILD_POLL).await;
        }
        scene.check(&self.screenshot().await?).context("the last picture has not stayed")?;
        self.show_scene(vmm, 2).await?;
        let time = began.elapsed().as_millis();
        works(&format!("after the renderer is killed, a new one draws in {time} ms"))
    }
}

/// Also returns how many triangles make a frame slow.
fn slow_scene(vmm: &mut Vmm) -> Result<(Scene, u32)> {
    let (mut scene, mut repeats) = (Scene::new(vmm, SMALL)?, 1);
    // This frame compiles the shaders.
    vmm.run([scene.draw(1).fenced(1)])?;
    loop {
        let began = Instant::now();
        vmm.run([scene.draw(repeats).fenced(1)])?;
        if began.elapsed() >= SLOW_FRAME || repeats >= MOST_REPEATS {
            return Ok((scene, repeats));
        }
        repeats *= 2;
    }
}

fn fences(vmm: &mut Vmm) -> Result<Finding> {
    let (mut scene, repeats) = slow_scene(vmm)?;
    let reader = vmm.new_id();
    vmm.run([
        command::create_context(reader, 0),
        command::attach_resource(reader, scene.resource),
        vmm.back(scene.resource, &scene::pattern(SMALL))?,
    ])?;
    let frames = [(1, repeats), (2, 1), (3, repeats), (4, 1)];
    let replies = vmm.run(frames.map(|(fence, repeats)| scene.draw(repeats).fenced(fence)))?;
    let order: Vec<_> = replies.iter().map(|[_, _, fence]| *fence).collect();
    ensure!(order == [1, 2, 3, 4], "they have passed in the order {order:?}");
    vmm.run([command::download_3d(reader, scene.resource, SMALL).fenced(5)])?;
    scene.check(&vmm.read_backing(scene.resource, SMALL)?)?;
    works("they pass in order, and another context then reads the finished frame")
}

/// Frames that are drawn, read back and delivered to a window, one after the other.
fn rate(vmm: &mut Vmm, size: Size) -> Result<Finding> {
    let (mut scene, mut window) = (Scene::new(vmm, size)?, Window::open(vmm, false)?);
    let mut deliver = || {
        vmm.run([scene.draw(1)].into_iter().chain(scene.flip()))?;
        let (found, right) = (window.next_corner(size)? & 0xffffff, scene.background());
        let wrong = || anyhow!("the background is #{found:06x}, and not #{right:06x}");
        (found == right).then_some(()).ok_or_else(wrong)
    };
    deliver()?;
    let (began, mut frames) = (Instant::now(), 0);
    while began.elapsed() < RATE_TIME {
        deliver()?;
        frames += 1;
    }
    Ok(Finding::FramesPerSecond((f64::from(frames) / began.elapsed().as_secs_f64()).round() as u32))
}
