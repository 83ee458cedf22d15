//! A QEMU command line, read as QEMU reads it.

use std::ffi::OsString;
use std::path::Path;

use serde_json::Value;

/// The options that take no argument, in QEMU 7.2 to 11.1.
const SWITCHES: &str = "S daemonize enable-kvm enable-sync-profile full-screen h help jitdump \
    mem-prealloc no-acpi no-fd-bootchk no-hpet no-reboot no-shutdown no-user-config nodefaults \
    nographic old-param only-migratable perfmap preconfig s semihosting singlestep snapshot usb \
    version win2k-hack xen-attach xen-domid-restrict";

/// Each option by its name, in order.
pub struct Options(Vec<(String, Settings)>);

/// The argument of an option. A key may come twice, and then the later value counts.
#[derive(Default)]
pub struct Settings {
    pairs: Vec<(String, String)>,
    pub is_json: bool,
}

impl Options {
    pub fn parse(words: &[OsString]) -> Self {
        let mut words = words.iter().map(|word| word.to_string_lossy());
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            // Any other word is a disk image.
            let Some(name) = word.strip_prefix("--").or(word.strip_prefix('-')) else { continue };
            let is_switch = SWITCHES.split_whitespace().any(|switch| switch == name);
            let argument = if is_switch { None } else { words.next() }.unwrap_or_default();
            match (name, argument.strip_prefix("vnc=")) {
                ("readconfig", _) => options.extend(read_config(Path::new(&*argument))),
                ("display", Some(rest)) => {
                    options.push(("vnc".into(), Settings::parse("vnc", rest)))
                }
                _ => {
                    let name = if name == "M" { "machine" } else { name };
                    options.push((name.into(), Settings::parse(name, &argument)));
                }
            }
        }
        Self(options)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Settings> {
        self.0.iter().filter(move |option| option.0 == name).map(|option| &option.1)
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    pub fn drivers(&self) -> impl Iterator<Item = &str> {
        self.all("device").filter_map(|device| device.get("driver"))
    }

    /// For an option such as `-m` or `-machine`, whose repeats add to each other.
    pub fn merged(&self, name: &str, key: &str) -> Option<&str> {
        self.all(name).filter_map(|settings| settings.get(key)).last()
    }
}

impl Settings {
    fn parse(option: &str, text: &str) -> Self {
        if let Ok(Value::Object(fields)) = serde_json::from_str(text) {
            let text =
                |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
            let pairs = fields.into_iter().map(|(key, value)| (key, text(value))).collect();
            return Self { pairs, is_json: true };
        }
        let first_key = match option {
            "m" => "size",
            "device" => "driver",
            "object" => "qom-type",
            "spice" => "port",
            _ => "type",
        };
        // A doubled comma is part of a value. No argument can hold a NUL.
        let text = text.replace(",,", "\0");
        let settings = text.split(',').enumerate().map(|(index, setting)| {
            let (key, value) = match (setting.split_once('='), setting.strip_prefix("no")) {
                (Some(pair), _) => pair,
                _ if index == 0 => (first_key, setting),
                (_, Some(key)) => (key, "off"),
                _ => (setting, "on"),
            };
            (key.into(), value.replace('\0', ","))
        });
        Self { pairs: settings.collect(), is_json: false }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().rfind(|setting| setting.0 == key).map(|setting| setting.1.as_str())
    }

    /// Whether any key or value has `word` in it.
    pub fn mentions(&self, word: &str) -> bool {
        self.pairs.iter().any(|(key, value)| key.contains(word) || value.contains(word))
    }

    pub fn switch(&self, key: &str) -> Option<bool> {
        self.get(key).map(is_on)
    }
}

pub fn is_on(value: &str) -> bool {
    !matches!(value, "off" | "no" | "n" | "false")
}

/// The groups of a `-readconfig` file, as options. QEMU itself reports a file that it cannot read.
/// A pipe is left alone, since it can be read only once.
fn read_config(path: &Path) -> Vec<(String, Settings)> {
    let text = path.is_file().then(|| virtgpud_base::files::read_text(path).ok()).flatten();
    let mut options: Vec<(String, Settings)> = Vec::new();
    for line in text.iter().flat_map(|text| text.lines()).map(str::trim) {
        let quoted = line.split('"').nth(1).map(String::from);
        if let Some(header) = line.strip_prefix('[') {
            let group = header.split([' ', ']']).next().unwrap_or_default();
            let id = quoted.map(|id| ("id".into(), id));
            let name = if group == "memory" { "m" } else { group };
            options
                .push((name.into(), Settings { pairs: id.into_iter().collect(), is_json: false }));
        } else if let (Some((key, _)), Some(value), Some((_, settings))) =
            (line.split_once('='), quoted, options.last_mut())
        {
            // A comment gives a key that begins with #, which nobody asks for.
            settings.pairs.push((key.trim().into(), value));
        }
    }
    options
}
