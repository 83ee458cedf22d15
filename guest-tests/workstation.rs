//! A designer at the web page: a real drawing program, a file on its way out, the microphone, fingers and a gamepad.

use std::fs;
use std::io::Read;

use serde_json::Value;

use crate::harness::{NEW_QEMU, Started};
use crate::support::{
    Audio, Browser, Engine, MICROPHONE_HERTZ, Picture, Speakers, ensure, eventually, stdout,
    wait_until,
};

const PACKAGES: &str = "alsa-utils,evtest,libinput-tools,librsvg2-common,xournalpp";
/// Xournal++ with a thick red pen, and with nothing but its page on the screen.
const SETTINGS: &str = r#"<settings>
  <property name="mainWndWidth" value="800"/><property name="mainWndHeight" value="600"/>
  <property name="showSidebar" value="false"/><property name="showToolbar" value="false"/>
  <property name="minimumPressure" value="0.01"/><property name="pressureMultiplier" value="4"/>
  <data name="tools">
    <attribute name="current" type="string" value="pen"/>
    <data name="pen">
      <attribute name="color" type="hex" value="ff0000"/><attribute name="size" type="string" value="VERY_BIG"/>
    </data>
  </data>
</settings>"#;
const PAPER: u32 = 0xfffff0;
const EMPTY_PAGE: &str = r##"<xournal fileversion="4"><page width="600" height="800">
    <background type="solid" color="#fffff0ff" style="plain"/><layer/></page></xournal>"##;
/// From left to right, ever harder.
const STROKE: &str = "
    await tools.pen('Pressed', [150, 300], { force: 0.1 });
    for (let step = 1; step <= 50; step++) await tools.pen('Moved', [150 + 10 * step, 300], { force: 0.1 + step * 0.018 });
    await tools.pen('Released', [650, 300])";

fn check_stroke(guest: &Started, browser: &mut Browser) {
    guest.exec(&format!(
        "mkdir -p ~/.config/xournalpp; echo '{SETTINGS}' >~/.config/xournalpp/settings.xml"
    ));
    fs::write(guest.place.path("sketch.xopp"), EMPTY_PAGE).unwrap();
    guest.ask("exec --background -- xournalpp sketch.xopp");
    guest.wait_for_screen("", |screen| {
        ensure(screen.count(PAPER) > 200_000, || "there is no page".into())
    });
    guest.ask("wait --stable 2s --timeout 2m");
    // Xorg makes a device of a pen when that first comes near, and its programs take a moment to learn of that.
    browser.run("await tools.pen('Moved', [150, 300])");
    guest.ask("wait --stable 2s --timeout 2m");
    browser.run(STROKE);
    let widths =
        |screen: &Picture| [230, 400, 570].map(|x| screen.crop([x, 250, 1, 100]).count(0xff0000));
    guest.wait_for_screen("", |screen| {
        let [thin, middle, thick] = widths(screen);
        ensure(0 < thin && thin + 2 < middle && middle + 2 < thick, || {
            format!("{:?}", widths(screen))
        })
    });
}

fn check_saved_file(guest: &Started, browser: &mut Browser) {
    browser.press("Control+s");
    let drawing_in = |file: &[u8]| {
        let mut text = String::new();
        flate2::read::GzDecoder::new(file)
            .read_to_string(&mut text)
            .map_err(|it| it.to_string())?;
        ensure(text.contains("<stroke") && text.contains("</xournal>"), || text)
    };
    eventually(|| drawing_in(&fs::read(guest.place.path("sketch.xopp")).unwrap_or_default()));
    browser.click("#get");
    let (name, file) = browser.save_file(|browser| browser.choose_entry("sketch.xopp"));
    assert_eq!(name, "sketch.xopp");
    drawing_in(&file).unwrap();
}

fn check_microphone(guest: &Started, browser: &mut Browser) {
    let record = || {
        guest.exec(
            "arecord --quiet --file-type raw --format S16_LE --rate 48000 --duration 2 voice",
        );
        fs::read(guest.place.path("voice")).unwrap()
    };
    assert!(record() == [0; 192_000]);
    browser.click("#microphone");
    eventually(|| Audio::from_mono(&record()).normalised().has_tone([MICROPHONE_HERTZ; 2], 1.0));
}

fn check_touch(guest: &Started, browser: &mut Browser) {
    stdout(
        guest.script("--background", "stdbuf -oL libinput debug-events >events").output().unwrap(),
    );
    let events = || fs::read_to_string(guest.place.path("events")).unwrap_or_default();
    wait_until("libinput has the touchscreen", || events().contains("ntouches 10"));
    browser.run("await tools.command('Emulation.setTouchEmulationEnabled', { enabled: true, maxTouchPoints: 5 }); await page.reload()");
    browser.click("#touch");
    browser.wait_for_text("800 × 600");
    browser.run("await tools.touch([await tools.at(200, 450), await tools.at(600, 150)])");
    wait_until("both fingers have lifted", || events().matches("TOUCH_UP").count() == 2);
    // libinput gives their places in percent.
    let events = events();
    let downs: Vec<_> = events.lines().filter(|line| line.contains("TOUCH_DOWN")).collect();
    assert!(downs[0].contains("25.06/75.08") && downs[1].contains("75.06/25.08"), "{downs:?}");
}

fn check_gamepad(guest: &Started, browser: &mut Browser) {
    browser.plug_gamepad_in();
    browser.evaluate("pad.buttons[0].value = 1");
    let name = "$(grep -lx 'virtgpud gamepad' /sys/class/input/event*/device/name | cut -d/ -f5)";
    let query = format!("evtest --query /dev/input/{name} EV_KEY BTN_SOUTH; echo $?");
    wait_until("evtest says that it is down", || guest.exec(&query) == "10\n");
}

fn check(options: &str) {
    let guest = Started::new(&format!(
        "{options} --downloads . --package {PACKAGES} --resolution 800x600 --web 127.0.0.1:0"
    ));
    let speakers = Speakers::start();
    let status: Value = serde_json::from_str(&guest.ask("status --json")).unwrap();
    let mut browser = Browser::with_microphone(Engine::Chromium, &speakers)
        .visit(status["web"].as_str().unwrap());
    check_stroke(&guest, &mut browser);
    browser.save_page("stroke");
    check_saved_file(&guest, &mut browser);
    check_microphone(&guest, &mut browser);
    check_touch(&guest, &mut browser);
    check_gamepad(&guest, &mut browser);
    browser.assert_no_errors();
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_stroke_follows_the_pressure_under_weston() {
    check(&format!("--desktop wayland --qemu {}", NEW_QEMU.display()));
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_stroke_follows_the_pressure_under_xorg() {
    check("--desktop x11 --gpu-device vhost-user-gpu");
}
