//! The hidden subcommand through which the commands that look for a text run Tesseract.

use anyhow::Result;
use virtgpud_sandbox::Mode;

#[derive(clap::Args)]
pub struct ConfinedTesseract {
    #[arg(ignore_case = true)]
    sandbox: Mode,
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl ConfinedTesseract {
    pub fn run(self) -> Result<()> {
        match virtgpud_automation::ocr::run_confined(self.sandbox, &self.arguments)? {}
    }
}
