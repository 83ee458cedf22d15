//! Chromium and Firefox, through `tests/browser/driver.js`.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{Audio, Picture, Process, SOURCE, Speakers, Xvfb, artifact, eventually};

pub const MICROPHONE_HERTZ: f64 = 440.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Chromium,
    Firefox,
}

impl Engine {
    fn name(self) -> &'static str {
        match self {
            Self::Chromium => "chromium",
            Self::Firefox => "firefox",
        }
    }
}

pub struct Browser {
    driver: Process,
    answers: BufReader<ChildStdout>,
}

/// Starting one.
impl Browser {
    pub fn start() -> Self {
        Self::headless(Engine::Chromium)
    }

    pub fn headless(engine: Engine) -> Self {
        Self::start_with(&mut Command::new("node"), json!({ "engine": engine.name() }))
    }

    /// With a window, and so with the keyboard and the clipboard of that X server.
    pub fn on(screen: &Xvfb, engine: Engine) -> Self {
        let options =
            json!({ "engine": engine.name(), "headless": false, "context": { "viewport": null } });
        Self::start_with(&mut screen.command("node"), options)
    }

    /// A window in which a CSS pixel is `ratio` of the screen's.
    pub fn dense(engine: Engine, ratio: f64) -> Self {
        // What Playwright emulates in Chromium is laid out in whole CSS pixels, unlike the real thing.
        let context = match engine {
            Engine::Chromium => json!({ "viewport": null }),
            Engine::Firefox => {
                json!({ "viewport": { "width": 800, "height": 600 }, "deviceScaleFactor": ratio })
            }
        };
        let args = [format!("--force-device-scale-factor={ratio}"), "--window-size=900,740".into()];
        let options = json!({ "engine": engine.name(), "args": args, "context": context });
        Self::start_with(&mut Command::new("node"), options)
    }

    /// Chromium with a phone's screen, and with touch in place of a mouse.
    pub fn phone() -> Self {
        let context = json!({
            "viewport": { "width": 360, "height": 700 },
            "deviceScaleFactor": 2,
            "isMobile": true,
            "hasTouch": true,
        });
        Self::start_with(&mut Command::new("node"), json!({ "context": context }))
    }

    pub fn with_speakers(engine: Engine, speakers: &Speakers) -> Self {
        Self::start_with(
            speakers.connect(&mut Command::new("node")),
            json!({ "engine": engine.name() }),
        )
    }

    /// Its microphone hears a tone of [`MICROPHONE_HERTZ`], and its user lets every page have that. Firefox processes
    /// no sound without speakers.
    pub fn with_microphone(engine: Engine, speakers: &Speakers) -> Self {
        let (samples, file) = (artifact("-tone.pcm"), artifact("-tone.wav"));
        std::fs::write(&samples, Audio::tone([MICROPHONE_HERTZ; 2], 10.0).bytes()).unwrap();
        let mut ffmpeg = Command::new("ffmpeg");
        ffmpeg.args("-v error -y -f s16le -ar 48000 -ac 2 -i".split(' ')).arg(samples).arg(&file);
        assert!(ffmpeg.status().unwrap().success());
        let args = [
            "--use-fake-device-for-media-stream".into(),
            "--use-fake-ui-for-media-stream".into(),
            format!("--use-file-for-fake-audio-capture={}", file.display()),
        ];
        let preferences = json!({
            "media.navigator.streams.fake": true,
            "media.navigator.permission.disabled": true,
            "media.navigator.audio.fake_frequency": MICROPHONE_HERTZ as u32,
        });
        let options = json!({ "engine": engine.name(), "args": args, "preferences": preferences });
        Self::start_with(speakers.connect(&mut Command::new("node")), options)
    }

    fn start_with(node: &mut Command, options: Value) -> Self {
        node.arg(format!("{SOURCE}/tests/browser/driver.js")).arg(options.to_string());
        let mut driver = Process::start(node.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { answers: BufReader::new(driver.0.stdout.take().unwrap()), driver }
    }

    /// Our own page, connected.
    pub fn open(url: &str) -> Self {
        Self::start().visit(url)
    }

    /// The same, with its sound on. A browser plays only once its user has clicked.
    pub fn listen(url: &str, speakers: &Speakers) -> Self {
        let mut browser = Self::with_speakers(Engine::Chromium, speakers).visit(url);
        browser.click("h1");
        browser
    }

    #[track_caller]
    pub fn visit(mut self, url: &str) -> Self {
        self.go_to(url);
        self.wait_for_element("body.connected");
        self
    }
}

/// Using one.
impl Browser {
    #[track_caller]
    pub fn go_to(&mut self, url: &str) {
        self.run(&format!("await page.goto({})", json!(url)));
    }

    /// Clicks on what each of these selectors finds, in turn. They are separated by spaces.
    #[track_caller]
    pub fn click(&mut self, selectors: &str) {
        self.run(&format!(
            "for (const it of {}.split(' ')) await page.click(it)",
            json!(selectors)
        ));
    }

    /// Presses chords such as `Control+v`, which are separated by spaces.
    #[track_caller]
    pub fn press(&mut self, chords: &str) {
        self.run(&format!(
            "for (const it of {}.split(' ')) await page.keyboard.press(it)",
            json!(chords)
        ));
    }

    #[track_caller]
    pub fn wait_for_element(&mut self, selector: &str) {
        self.run(&format!("await page.waitForSelector({})", json!(selector)));
    }

    /// Waits until `words` are on show, and returns all the text of their element.
    #[track_caller]
    pub fn wait_for_text(&mut self, words: &str) -> String {
        let find = format!("page.getByText({}).filter({{ visible: true }}).first()", json!(words));
        self.run(&format!("return {find}.textContent()")).as_str().unwrap().into()
    }

    /// The value of an expression in the page.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.run(&format!("return page.evaluate({})", json!(expression)))
    }

    /// Has the clipboard's panel type a text.
    #[track_caller]
    pub fn paste_by_typing(&mut self, text: &str) {
        self.click("#paste");
        self.run(&format!("await page.fill('#text', {})", json!(text)));
        self.click("#type");
    }

    /// Runs JavaScript that has Playwright's `page`, and the driver's `tools`.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        writeln!(self.driver.0.stdin.as_mut().unwrap(), "{}", json!(script)).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer: Value =
            serde_json::from_str(&line).expect("the browser did not start; run scripts/setup");
        if let Some(error) = answer["error"].as_str() {
            panic!("{script:.500}: {error}");
        }
        answer["result"].clone()
    }

    /// The name and the content of the file that the browser saves after `action`.
    #[track_caller]
    pub fn save_file(&mut self, action: impl FnOnce(&mut Self)) -> (String, Vec<u8>) {
        let file = artifact("-saved");
        self.run("tools.saved = page.waitForEvent('download')");
        action(self);
        let name = self.run(&format!(
            "const saved = await tools.saved; await saved.saveAs({}); return saved.suggestedFilename()",
            json!(file)
        ));
        (name.as_str().unwrap().into(), std::fs::read(file).unwrap())
    }

    /// No browser can be given a gamepad, so the page gets a stand-in, which is `pad` there.
    #[track_caller]
    pub fn plug_gamepad_in(&mut self) {
        self.click("h1");
        self.evaluate(
        "window.pad = { mapping: 'standard', axes: [0, 0, 0, 0], buttons: Array.from({ length: 17 }, () => ({ value: 0 })) };
             navigator.getGamepads = () => [null, window.pad];
             dispatchEvent(Object.assign(new Event('gamepadconnected'), { gamepad: pad }))",
    );
        self.wait_for_text("The guest gets your gamepad");
    }

    /// Clicks on the entry of this name in the panel for downloads.
    #[track_caller]
    pub fn choose_entry(&mut self, name: &str) {
        self.run(&format!("await page.getByText({}, {{ exact: true }}).click()", json!(name)));
    }

    /// What the page's canvas holds.
    pub fn canvas(&mut self) -> Picture {
        let file = artifact("-canvas.png");
        let has_pixels = self.run(&format!(
            "const url = await page.evaluate(() => document.querySelector('canvas')?.toDataURL() ?? ',');
             (await import('node:fs')).writeFileSync({}, url.split(',')[1], 'base64');
             return url.length > 6",
            json!(file)
        ));
        if has_pixels == true {
            Picture::from_png(&std::fs::read(file).unwrap())
        } else {
            Picture::default()
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, expected: &Picture) {
        eventually(|| self.canvas().equals(expected));
    }

    /// Waits until the first head has a cursor, which must have its hot spot at `spot`, as in "5 7".
    #[track_caller]
    pub fn cursor(&mut self, spot: &str) -> Picture {
        let file = self.run(&format!(
            r#"const style = await (await page.waitForFunction(() => document.querySelector('canvas').style.cursor)).jsonValue();
               return [...Buffer.from(style.match(/base64,(.*)"\) 1x\) {spot}/)[1], 'base64')]"#
        ));
        Picture::from_png(&serde_json::from_value::<Vec<u8>>(file).unwrap())
    }

    /// Keeps a picture, and fails if anything on show sticks out of the screen. Cards may be
    /// scrolled to.
    #[track_caller]
    pub fn check_fit(&mut self, state: &str) {
        self.save_page(state);
        let outside = self.evaluate(
            "[...document.querySelectorAll('h1, h2, p, button, select, input, textarea, .notice, .badge')]
               .filter((it) => it.checkVisibility() && !it.closest('figure'))
               .filter((it) => { const box = it.getBoundingClientRect(); return box.left < 0 || box.right > innerWidth || (!it.closest('#cards') && (box.top < 0 || box.bottom > innerHeight)); })
               .map((it) => it.outerHTML)",
        );
        assert_eq!(outside, json!([]), "{state}");
        assert_eq!(self.evaluate("innerWidth === screen.width"), true, "{state}");
    }

    /// A picture of the whole page, which is also kept as an artifact.
    pub fn save_page(&mut self, state: &str) -> Picture {
        let file = artifact(&format!("-page-{state}.png"));
        self.run(&format!("await page.screenshot({{ path: {}, caret: 'initial' }})", json!(file)));
        Picture::from_png(&std::fs::read(file).unwrap())
    }

    /// Fails if a script of the page has thrown, or has broken the page's security policy.
    #[track_caller]
    pub fn assert_no_errors(&mut self) {
        assert_eq!(self.run("return tools.errors"), json!([]));
    }
}

impl Drop for Browser {
    /// The driver closes the browser when its input ends.
    fn drop(&mut self) {
        self.driver.0.stdin = None;
        let _ = self.driver.0.wait();
    }
}
