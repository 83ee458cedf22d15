//! virtgpud and its peers, side by side. `scripts/bench` installs the peers and runs this.

#[path = "../../guest-tests/harness/mod.rs"]
pub mod harness;
#[path = "../../tests/scripted/rfb.rs"]
pub mod rfb;
#[path = "../../tests/support/mod.rs"]
pub mod support;
#[path = "../../tests/scripted/vmm/mod.rs"]
pub mod vmm;

mod baseline;
mod boot;
mod chart;
mod crowd;
mod desktop;
mod flip;
mod footprint;
mod frames;
mod gateway;
mod glmark;
mod growth;
mod large;
mod lossy;
mod meter;
mod remote;
mod report;
mod saving;
mod screens;
mod scripting;
mod selkies;
mod shadow;
mod slow_link;
mod sound;
mod tight;
mod video;

use report::Report;

type Part = (&'static str, fn(&mut Report));

const PARTS: [Part; 31] = [
    ("3d", glmark::measure),
    ("zink", glmark::measure_zink),
    ("flip", flip::measure),
    ("latency", remote::measure_latency),
    ("crowd", crowd::measure),
    ("typing", remote::measure_typing),
    ("scrolling", remote::measure_scrolling),
    ("scene", remote::measure_scene),
    ("desktop", remote::measure_desktop),
    ("link", slow_link::measure),
    ("loss", slow_link::measure_with_loss),
    ("cores", large::measure_cores),
    ("readback", large::measure_readback),
    ("memory", large::measure_memory),
    ("boot", boot::measure),
    ("video", video::measure),
    ("page", selkies::measure),
    ("sound", sound::measure),
    ("footprint", footprint::measure),
    ("growth", growth::measure),
    ("rebuild", shadow::measure),
    ("save", saving::measure_saving),
    ("migration", saving::measure_migration),
    ("script", scripting::measure_speed),
    ("ocr", scripting::measure_reading),
    ("gateway", gateway::measure),
    ("baseline-2d", baseline::measure_2d),
    ("baseline-encoding", baseline::measure_encoding),
    ("baseline-draws", baseline::measure_draws),
    ("baseline-3d", baseline::measure_3d),
    ("baseline-boot", baseline::measure_boot),
];

/// Compiles one of the C files here into `folder`, for a guest to preload.
fn build_library(name: &str, folder: &std::path::Path) {
    let mut compiler = std::process::Command::new("cc");
    compiler.args([
        "-shared",
        "-fPIC",
        "-I/usr/include/libdrm",
        &format!("{}/benches/peers/{name}.c", support::SOURCE),
    ]);
    support::stdout(compiler.arg("-o").arg(folder.join(format!("{name}.so"))).output().unwrap());
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = wanted.iter().find(|&word| !PARTS.iter().any(|(name, _)| name == word)) {
        eprintln!("there is no part {unknown:?}; choose from {:?}", PARTS.map(|(name, _)| name));
        std::process::exit(2);
    }
    let mut report = Report::default();
    for (name, measure) in PARTS {
        // The chart is of peers alone.
        let is_default = wanted.is_empty() && !name.starts_with("baseline");
        if is_default || wanted.iter().any(|word| word == name) {
            eprintln!("==> Measuring {name}");
            measure(&mut report);
        }
    }
    print!("{report}");
    if wanted.is_empty() {
        std::fs::write(
            format!("{}/docs/performance.svg", support::SOURCE),
            chart::draw(&report.comparisons),
        )
        .unwrap();
    }
}
