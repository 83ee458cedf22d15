//! Fitting the backend into a QEMU command line that the user wrote.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use virtgpud_host::kvm::HONOR_PAT;
use virtgpud_ipc::device::AGENT_PORT_NAME;

use super::arch::ARCH;
use super::options::{Options, Settings, is_on};
use super::qemu::Arguments;
use super::user_shares::FSTAB_CREDENTIAL;
use super::wiring::BootCard;

const DEFAULT_MEMORY: &str = "2G";
const USE_OURS: &str =
    "give `--vnc 127.0.0.1:5900` or `--web 127.0.0.1:8080` before the `--` instead";
/// Words in the names of QEMU's graphics cards.
const CARDS: [&str; 5] = ["vga", "virtio-gpu", "vhost-user-gpu", "qxl", "bochs-display"];

/// What a user's command line lacks, and what it tells about their VM.
pub struct Completion {
    /// What must be added, apart from our devices and the memory.
    pub added: Arguments,
    /// The size of the memory that must be added, unless the user has memory backends of their own.
    pub memory: Option<MemorySize>,
    /// The user has asked QEMU itself to show the screen.
    pub has_window: bool,
    /// The machine type as the user has given it, or QEMU's default.
    pub machine_type: String,
    pub has_ps2_keyboard: bool,
    /// `None` if the machine has a card of its own, or is no PC.
    pub boot_card: Option<BootCard>,
    /// The user has given the agent's port to something else.
    pub has_agent_port: bool,
    /// The guest can be told what to mount.
    pub takes_fstab: bool,
    /// Whether KVM is told to honour the guest's memory types. `None` if the VM does not use KVM.
    pub honors_pat: Option<bool>,
    /// The VM's CPU is emulated, and the command line does not say how many there are.
    pub has_one_emulated_cpu: bool,
    /// What this VM would lose with a vfio-user device in it.
    pub losses_with_vfio_user: Vec<&'static str>,
    /// What will work, but perhaps not as the user expects.
    pub warnings: Vec<String>,
}

/// A size as a memory backend takes it.
pub enum MemorySize {
    Bytes(u64),
    /// One that is left for QEMU to read, or to refuse.
    Text(String),
}

impl fmt::Display for MemorySize {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) if bytes % (1 << 30) == 0 => write!(out, "{}G", bytes >> 30),
            Self::Bytes(bytes) if bytes % (1 << 20) == 0 => write!(out, "{}M", bytes >> 20),
            Self::Bytes(bytes) => write!(out, "{bytes}B"),
            Self::Text(ref text) => out.write_str(text),
        }
    }
}

/// Works out what to add to the user's arguments. Fails with the reason if they cannot work.
pub fn complete(user: &[OsString]) -> Result<Completion, String> {
    let options = Options::parse(user);
    if options.has("daemonize") {
        return Err("with -daemonize, the backend would end when QEMU detaches; put virtgpud itself in the background".into());
    }
    let has_fixed_address = |device: &Settings| device.is_json && device.get("addr").is_some();
    let puts_devices_last = options.all("device").any(has_fixed_address);
    let mut added = Arguments { puts_devices_last, ..Arguments::default() };
    let has_window = complete_display(&options, &mut added)?;
    let memory = complete_memory(&options, &mut added)?;
    keep_default_monitor(&options, &mut added);
    withhold_sleep(&options, &mut added);
    let is_card = |name: &&str| CARDS.iter().any(|word| name.to_lowercase().contains(word));
    let cards: Vec<_> = options.drivers().filter(is_card).collect();
    let has_card = !cards.is_empty() || options.drivers().any(|driver| driver == "ramfb");
    let warning = |card| {
        format!(
            "`-device {card}` is a second graphics card, and the guest may put its desktop there and not on ours; leave it out unless you want both"
        )
    };
    Ok(Completion {
        added,
        memory,
        has_window,
        machine_type: options.merged("machine", "type").unwrap_or("pc").into(),
        has_ps2_keyboard: ARCH.is_pc && options.merged("machine", "i8042").is_none_or(is_on),
        boot_card: boot_card(&options).filter(|_| ARCH.is_pc && !has_card),
        has_agent_port: options.all("device").any(|it| it.get("name") == Some(AGENT_PORT_NAME)),
        takes_fstab: takes_credential(&options, FSTAB_CREDENTIAL),
        honors_pat: honors_pat(&options),
        has_one_emulated_cpu: honors_pat(&options).is_none() && !counts_cpus(&options),
        losses_with_vfio_user: losses_with_vfio_user(&options),
        warnings: cards.into_iter().map(warning).collect(),
    })
}

/// QEMU treats a vfio-user device as it does real hardware, which reaches the guest's RAM by DMA.
fn losses_with_vfio_user(options: &Options) -> Vec<&'static str> {
    let has_device = |words: &[&str]| {
        options.drivers().any(|driver| words.iter().any(|word| driver.contains(word)))
    };
    let has_built_in_iommu = options.merged("machine", "iommu").is_some_and(|kind| kind != "none");
    let losses = [
        (has_device(&["balloon"]), "the balloon gives no memory back to the host"),
        (has_device(&["virtio-mem"]), "the GPU may not reach the memory of virtio-mem"),
        (
            has_device(&["iommu", "smmu"]) || has_built_in_iommu,
            "the GPU stops if the guest has its IOMMU translate addresses",
        ),
    ];
    losses.into_iter().filter_map(|(applies, loss)| applies.then_some(loss)).collect()
}

fn counts_cpus(options: &Options) -> bool {
    // The second name is that of a `-readconfig` file.
    options.has("smp")
        || options.has("smp-opts")
        || options.all("machine").any(|machine| machine.mentions("smp"))
}

fn honors_pat(options: &Options) -> Option<bool> {
    let is_implied = options.has("enable-kvm")
        || options.merged("machine", "accel").is_some_and(|list| list.contains("kvm"));
    let is_kvm = |it: &&Settings| it.get("type").or(it.get("accel")) == Some("kvm");
    let named = options.all("accel").find(is_kvm);
    named.map(|kvm| kvm.switch(HONOR_PAT) == Some(true)).or(is_implied.then_some(false))
}

fn boot_card(options: &Options) -> Option<BootCard> {
    let machine = options.merged("machine", "type").unwrap_or("pc");
    let firmware = options.merged("bios", "type").or(options.merged("machine", "firmware"));
    let is_seabios = |file| {
        Path::new(file).file_name().is_some_and(|name| name.to_string_lossy().contains("bios"))
    };
    let has_flash = options.has("pflash")
        || options.merged("machine", "pflash0").is_some()
        || options.all("drive").any(|drive| drive.get("if") == Some("pflash"));
    // The ISA card's memory lies at a fixed address, where SeaBIOS may put a large BAR.
    let has_large_bar = |name: &str| name.starts_with("vfio-pci") || name.starts_with("ivshmem");
    let takes_isa = !has_flash
        && firmware.is_none_or(is_seabios)
        && options.merged("machine", "smm") != Some("on")
        && !options.drivers().any(has_large_bar);
    let card = if takes_isa { BootCard::IsaVga } else { BootCard::Ramfb };
    is_pc(machine).then_some(card)
}

/// Linux resets a virtio GPU when it wakes from a sleep, and its driver cannot go on from there. So
/// the guest is offered none, unless the user has decided that for themselves.
fn withhold_sleep(options: &Options, added: &mut Arguments) {
    // Without ACPI's S3, Linux would still sleep, by idling. systemd, which every desktop asks,
    // takes this line for tmpfiles.d from the firmware's tables, and forgets it at power-off.
    const CREDENTIAL: &str = "tmpfiles.extra";
    const NO_SLEEP: &str = r"f /run/systemd/sleep.conf.d/50-virtgpud.conf 0644 - - - [Sleep]\nAllowSuspend=no\nAllowHibernation=no\n";
    let machine = options.merged("machine", "type").unwrap_or("pc");
    if !ARCH.is_pc || !is_pc(machine) || options.all("global").any(|it| it.mentions("disable_s3")) {
        return;
    }
    let chipset = if machine.contains("q35") { "ICH9-LPC" } else { "PIIX4_PM" };
    added.add(&format!("-global {chipset}.disable_s3=1"));
    if takes_credential(options, CREDENTIAL) {
        added.add_credential(CREDENTIAL, NO_SLEEP);
    }
}

/// Whether the machine has tables for a credential of systemd's, and the user has given none of this `name`.
fn takes_credential(options: &Options, name: &str) -> bool {
    ARCH.is_pc
        && is_pc(options.merged("machine", "type").unwrap_or("pc"))
        && !options.all("smbios").chain(options.all("fw_cfg")).any(|it| it.mentions(name))
}

fn is_pc(machine: &str) -> bool {
    ["pc", "q35", "ubuntu"].iter().any(|family| machine.starts_with(family))
}

/// Our monitor makes QEMU leave out the one that it would have given the user.
fn keep_default_monitor(options: &Options, added: &mut Arguments) {
    let is_shared = |port: &Settings| port.get("type").is_some_and(|it| it.starts_with("mon:"));
    if ["nodefaults", "monitor", "mon", "qmp", "qmp-pretty"].iter().any(|name| options.has(name))
        || options.all("serial").chain(options.all("parallel")).any(is_shared)
    {
        return;
    }
    let has_serial = options.has("serial") || options.drivers().any(|name| name == "isa-serial");
    match (options.has("nographic"), options.merged("display", "type")) {
        (true, _) if has_serial => added.add("-monitor stdio"),
        (true, _) => added.add("-serial mon:stdio"),
        (_, Some("gtk" | "sdl")) => added.add("-monitor vc"),
        _ => {}
    }
}

/// Returns whether QEMU has a window.
fn complete_display(options: &Options, added: &mut Arguments) -> Result<bool, String> {
    // With `display=ID`, a server shows another card.
    if options.all("vnc").any(|server| server.get("display").is_none()) {
        return Err(format!(
            "QEMU's VNC server refuses to run beside a vhost-user GPU; {USE_OURS}"
        ));
    }
    let has_spice = options.has("spice") && options.merged("spice", "display").is_none();
    if has_spice && !options.merged("spice", "gl").is_some_and(is_on) {
        return Err(format!("SPICE cannot show a vhost-user GPU without gl=on; {USE_OURS}"));
    }
    let window = options.all("display").last();
    let kind = window.and_then(|window| window.get("type"));
    if let Some(kind @ ("gtk" | "sdl" | "dbus" | "spice-app")) = kind
        && window.and_then(|window| window.switch("gl")) != Some(true)
    {
        return Err(format!(
            "QEMU shows a vhost-user GPU only with OpenGL; say `-display {kind},gl=on`, or {USE_OURS}"
        ));
    }
    match options.merged("vga", "type") {
        None => added.add("-vga none"),
        Some("none") => {}
        Some(card) => {
            return Err(format!(
                "with `-vga {card}` the guest would draw on that card, and not on ours; leave it out"
            ));
        }
    }
    if !["display", "nographic", "spice"].into_iter().any(|name| options.has(name)) {
        added.add("-display none");
    }
    Ok(has_spice || kind.is_some_and(|kind| kind != "none"))
}

fn complete_memory(options: &Options, added: &mut Arguments) -> Result<Option<MemorySize>, String> {
    if options.has("mem-path") {
        return Err(
            "the backend cannot map memory from -mem-path; use a memory-backend-file with share=on"
                .into(),
        );
    }
    let nodes = options.all("numa").filter_map(|node| node.get("memdev"));
    let main: Vec<_> = nodes.chain(options.merged("machine", "memory-backend")).collect();
    let plugged = options.all("device").filter(|device| is_ram(device));
    for id in main.iter().copied().chain(plugged.filter_map(|device| device.get("memdev"))) {
        if options.all("object").any(|object| object.get("id") == Some(id) && !is_shared(object)) {
            return Err(format!(
                "the backend cannot map the memory `{id}`; make it a memory-backend-memfd with share=on"
            ));
        }
    }
    if !main.is_empty() {
        return Ok(None);
    }
    let size = memory_size(options).unwrap_or_else(|| {
        added.add(&format!("-m {DEFAULT_MEMORY}"));
        DEFAULT_MEMORY.into()
    });
    Ok(Some(rounded_bytes(&size).map_or(MemorySize::Text(size), MemorySize::Bytes)))
}

/// As a memory backend takes it. To that a bare number is bytes, but to `-m` it is mebibytes.
fn memory_size(options: &Options) -> Option<String> {
    let size = match options.merged("m", "size") {
        Some(size) if size.ends_with(|c: char| c.is_ascii_digit()) => format!("{size}M"),
        Some(size) => size.into(),
        None => options.merged("machine", "memory.size")?.into(),
    };
    // To QEMU, a size of zero is none.
    size.contains(|c| matches!(c, '1'..='9')).then_some(size)
}

/// QEMU rounds the machine's RAM up to whole blocks, and wants a memory backend of exactly that size.
/// `None` unless `size` is a positive decimal number and a unit.
fn rounded_bytes(size: &str) -> Option<u64> {
    const BLOCK_BYTES: u64 = 8192;
    let (number, unit) = size.split_at_checked(size.len().checked_sub(1)?)?;
    let power = "BKMGTPE".find(&unit.to_ascii_uppercase())?;
    let bytes = (number.parse::<f64>().ok()? * 1024f64.powi(power as i32)).round() as u64;
    bytes.checked_next_multiple_of(BLOCK_BYTES).filter(|&bytes| bytes > 0)
}

/// Whether the guest may put the GPU's buffers in this device's memory.
fn is_ram(device: &Settings) -> bool {
    let driver = device.get("driver").unwrap_or_default();
    matches!(driver, "pc-dimm" | "hv-balloon") || driver.starts_with("virtio-mem")
}

fn is_shared(object: &Settings) -> bool {
    match object.get("qom-type") {
        Some("memory-backend-memfd" | "memory-backend-shm") => {
            object.switch("share") != Some(false)
        }
        Some("memory-backend-ram") => false,
        _ => object.switch("share") == Some(true),
    }
}
