//! Headless Chromium, through `tests/browser/driver.js`.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{Picture, Process, SOURCE, Speakers, artifact, eventually};

pub struct Browser {
    driver: Process,
    answers: BufReader<ChildStdout>,
}

impl Browser {
    pub fn start() -> Self {
        Self::start_with(&mut Command::new("node"))
    }

    fn start_with(node: &mut Command) -> Self {
        let mut driver = Process::start(
            node.arg(format!("{SOURCE}/tests/browser/driver.js"))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        Self { answers: BufReader::new(driver.0.stdout.take().unwrap()), driver }
    }

    /// Our own page, connected.
    pub fn open(url: &str) -> Self {
        Self::start().visit(url)
    }

    /// The same, with its sound on. A browser plays only once its user has clicked.
    pub fn listen(url: &str, speakers: &Speakers) -> Self {
        let mut browser = Self::start_with(speakers.connect(&mut Command::new("node"))).visit(url);
        browser.run("await page.click('h1')");
        browser
    }

    fn visit(mut self, url: &str) -> Self {
        self.run(&format!(
            "await page.goto({}); await page.waitForSelector('body.connected')",
            json!(url)
        ));
        self
    }

    /// Runs JavaScript that has Playwright's `page`, and the driver's `tools`.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        writeln!(self.driver.0.stdin.as_mut().unwrap(), "{}", json!(script)).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer: Value =
            serde_json::from_str(&line).expect("the browser did not start; run scripts/setup");
        assert!(answer["error"].is_null(), "{script}: {}", answer["error"]);
        answer["result"].clone()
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

    /// Keeps a picture of the whole page as an artifact.
    pub fn save_page(&mut self) {
        self.run(&format!("await page.screenshot({{ path: {} }})", json!(artifact("-page.png"))));
    }
}

impl Drop for Browser {
    /// The driver closes Chromium when its input ends.
    fn drop(&mut self) {
        self.driver.0.stdin = None;
        let _ = self.driver.0.wait();
    }
}
