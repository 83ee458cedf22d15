//! Fitting the backend into a QEMU command line that the user wrote.

use std::ffi::OsString;

use super::qemu::Arguments;

const DEFAULT_MEMORY: &str = "2G";
const USE_OURS: &str =
    "give `--vnc 127.0.0.1:5900` or `--web 127.0.0.1:8080` before the `--` instead";

pub struct Completion {
    /// What must be added, apart from our devices.
    pub added: Arguments,
    /// The user has asked QEMU itself to show the screen.
    pub has_window: bool,
}

/// Fails with the reason if `user` cannot work.
pub fn complete(user: &[OsString]) -> Result<Completion, String> {
    let words: Vec<_> = user.iter().map(|word| word.to_string_lossy()).collect();
    // QEMU takes an option with one dash or two.
    let options = || {
        let values = words.iter().skip(1).map(AsRef::as_ref).chain([""]);
        words.iter().zip(values).filter_map(|(word, value)| {
            Some((word.strip_prefix('-')?.trim_start_matches('-'), value))
        })
    };
    let values = |names: &[&str]| {
        options()
            .filter(|(name, _)| names.contains(name))
            .map(|(_, value)| value)
            .collect::<Vec<&str>>()
    };
    if let Some(conflict) = options().find_map(|(name, value)| conflict(name, value)) {
        return Err(conflict);
    }

    let mut added = Arguments::default();
    if values(&["vga"]).is_empty() {
        added.add("-vga none");
    }
    if values(&["display", "nographic", "spice"]).is_empty() {
        added.add("-display none");
    }
    let backends = values(&["machine", "M", "numa"])
        .into_iter()
        .filter_map(|value| setting(value, "memory-backend").or(setting(value, "memdev")));
    let backends: Vec<_> = backends.collect();
    for id in &backends {
        let object =
            values(&["object"]).into_iter().find(|object| setting(object, "id") == Some(id));
        if object.is_some_and(|object| !is_shared(object)) {
            return Err(format!(
                "the backend cannot map the memory `{id}`; make it a memory-backend-memfd with share=on"
            ));
        }
    }
    if backends.is_empty() {
        match values(&["m"]).last() {
            Some(memory) => {
                let size = setting(memory, "size").or(memory.split(',').next()).unwrap_or_default();
                // To -m a bare number is mebibytes, but to a memory backend it is bytes.
                added.add_shared_memory(&format!(
                    "{size}{}",
                    if size.ends_with(|c: char| c.is_ascii_digit()) { "M" } else { "" }
                ));
            }
            None => {
                added.add(&format!("-m {DEFAULT_MEMORY}"));
                added.add_shared_memory(DEFAULT_MEMORY);
            }
        }
    }
    let has_window =
        !values(&["spice"]).is_empty() || values(&["display"]).iter().any(|&kind| kind != "none");
    Ok(Completion { added, has_window })
}

fn setting<'a>(settings: &'a str, key: &str) -> Option<&'a str> {
    settings.split(',').find_map(|setting| setting.strip_prefix(key)?.strip_prefix('='))
}

fn is_on(value: &str) -> bool {
    !matches!(value, "off" | "no" | "false")
}

fn is_shared(object: &str) -> bool {
    let is_shared_by_default =
        object.contains("memory-backend-memfd") || object.contains("memory-backend-shm");
    setting(object, "share").map_or(is_shared_by_default, is_on)
        && !object.contains("memory-backend-ram")
}

fn conflict(option: &str, value: &str) -> Option<String> {
    let (kind, has_gl) = (
        value.split([',', '=']).next().unwrap_or_default(),
        setting(value, "gl").is_some_and(is_on),
    );
    Some(match (option, kind) {
        ("vnc", _) | ("display", "vnc") => format!("QEMU's VNC server refuses to run beside a vhost-user GPU; {USE_OURS}"),
        ("spice", _) if !has_gl => format!("SPICE cannot show a vhost-user GPU without gl=on; {USE_OURS}"),
        ("display", "gtk" | "sdl" | "dbus" | "spice-app") if !has_gl => {
            format!("QEMU shows a vhost-user GPU only with OpenGL; say `-display {kind},gl=on`, or {USE_OURS}")
        }
        ("vga", kind) if kind != "none" => format!("with `-vga {kind}` the guest would draw on that card, and not on ours; leave it out"),
        ("mem-path", _) => "the backend cannot map memory from -mem-path; use a memory-backend-file with share=on".into(),
        ("daemonize", _) => "with -daemonize, the backend would end when QEMU detaches; put virtgpud itself in the background".into(),
        _ => return None,
    })
}
