//! A GPU with two small heads.

use std::sync::Arc;
use std::time::Duration;

use virtgpud_base::sync::VitalThreads;
use virtgpud_ipc::device::{Options, WindowFeed};
use virtgpud_ipc::renderer::{ApiOptions, RenderOptions, Target};
use virtgpud_screen::Size;

use super::peers;
use crate::gpu::{self, Gpu};

pub const HEADS: usize = 2;
/// The preferred mode of each head.
pub const MODE: Size = Size::new(128, 96);
pub const MAX_MEMORY: u64 = 4 << 20;
/// How long a test waits for something that must happen.
pub const DEADLINE: Duration = Duration::from_secs(60);

pub const CONTROL_QUEUE: usize = 0;
pub const CURSOR_QUEUE: usize = 1;

/// Starts a gpu thread. With a `target` it has 3D, from a stand-in for the renderer.
pub fn start_gpu(target: Option<Target>) -> Arc<Gpu> {
    let options = Options {
        max_memory: MAX_MEMORY,
        renderer_timeout: DEADLINE,
        heads: HEADS,
        resolutions: vec![MODE; HEADS],
        exact_mode: false,
        refresh_rate: 1000,
        snapshots: true,
        is_vga_class: false,
        window: WindowFeed::Pixels,
    };
    let apis = ApiOptions::off("");
    let renderer = RenderOptions { target, reason: String::new(), is_optional: false, apis };
    gpu::start(options, renderer, peers::supervisor(), &VitalThreads::default()).unwrap()
}
