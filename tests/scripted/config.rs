//! Settings from TOML files.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Backend, stderr, virtgpud};

fn folder_with(name: &str, contents: impl AsRef<[u8]>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(name);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, contents).unwrap();
    folder
}

#[test]
fn files_are_read_as_people_save_them_and_flags_win() {
    let text = "\u{feff}renderer = \"2d\"\r\nresolution = [\"1920X1080\", '800 x 600']\r\nmax-memory = \"3g\"\r\n\
                refresh-rate = 30\r\nvnc = \"unix:vnc\"\r\ncontrol = \"unused\"\r\nexact-mode = true\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, options, gibibytes) in [(text.as_bytes(), "", 3u64), (&utf16, "--max-memory 1G", 1)]
    {
        let backend = Backend::start_in(
            folder_with("etc/vm.toml", bytes),
            &format!("--config etc/vm.toml {options}"),
        );
        let status = backend.status();
        assert_eq!(status["heads"][0]["mode"], json!({ "width": 1920, "height": 1080 }));
        assert_eq!(status["heads"][1]["mode"], json!({ "width": 800, "height": 600 }));
        assert_eq!(status["max_memory_bytes"], gibibytes << 30);
        assert!(backend.path("etc/vnc.1").exists(), "paths are relative to the file");
    }
}

#[test]
fn under_libvirt_each_vm_gets_its_own_settings() {
    let text = "renderer = '2d'\nsocket-path = '../{name}.gpu'\ncontrol = '../control.sock'\nresolution = '640x480'\n\
                [vm.my-vm]\nresolution = '800x600'\n[vm.other]\nresolution = '1024x768'\n";
    let folder = folder_with("virtgpud/config.toml", text);
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"exec "$0" 5>12-my-vm-video0-vhost-user-gpu.pid"#])
        .arg(virtgpud().get_program());
    let backend = Backend::spawn(shell.env("XDG_CONFIG_HOME", folder.path()), folder)
        .ready("waiting for a VMM");
    assert!(backend.path("my-vm.gpu").exists());
    assert_eq!(
        (&backend.status()["name"], backend.figure("/heads/0/mode/width")),
        (&json!("my-vm"), 800)
    );
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (line, words) in [
        ("resolutoin = '800x600'", "unknown key `resolutoin`; did you mean `resolution`?"),
        ("max_memory = '2g'", "did you mean `max-memory`?"),
        ("[display]", "unknown key `display`"),
        ("resolution = '800'", "`resolution`: `800` is not valid: expected WIDTHxHEIGHT"),
        ("renderer = 'fast'", "expected one of auto, "),
        ("refresh-rate = 0", "from 1 to 240"),
        ("vnc = ['a', 'b']", "found array"),
        ("insecure = 'false'", "expected true or false"),
        ("control = '{name}.sock'", "pass --name"),
        ("fd = 3", "only as the flag"),
        ("vm = 3", "expected a table"),
        ("vm.other.colour = 1", "unknown key `colour`"),
        ("resolution = 800x600", ""),
        ("view-only = false", "duplicate key"),
        ("renderer\u{a0}= '2d'", "no-break space"),
    ] {
        let folder =
            folder_with("vm.toml", format!("# A comment.\r\nview-only = true\r\n{line}\r\n"));
        let complaint = stderr(
            virtgpud().current_dir(folder.path()).args(["--config", "vm.toml"]).output().unwrap(),
            2,
        );
        assert!(
            complaint.contains("vm.toml, line 3: ") && complaint.contains(words),
            "{line}: {complaint}"
        );
    }
    assert!(
        stderr(virtgpud().args(["--config", "/nonexistent"]).output().unwrap(), 2)
            .contains("cannot read /nonexistent")
    );
}

#[test]
fn values_are_read_in_any_letter_case() {
    let text = "renderer = '2D'\nkeyboard-layout = 'DE'\ntype-delay = '20MS'\npaste = 'Hotkey'\n";
    let backend = Backend::start_in(folder_with("vm.toml", text), "--config vm.toml");
    assert_eq!(backend.status()["keyboard_layout"], "de");
    assert!(!backend.log().contains("WARN"), "{}", backend.log());
}

#[test]
fn a_typing_delay_needs_a_unit_except_in_a_stored_file() {
    let folder = folder_with("vm.toml", "renderer = '2d'\ntype-delay = 20\n");
    let backend = Backend::start_in(folder, "--config vm.toml");
    assert!(backend.log().contains("20 seconds for each character; did you mean 20ms?"));
    for arguments in [&["type", "--delay", "5", "a"][..], &["--type-delay", "5"]] {
        assert!(stderr(backend.run(arguments), 2).contains("name the unit: 5ms"));
    }
}
