//! The flags of the VNC server and the web viewer, and the rules for exposing them.

use std::path::PathBuf;

use anyhow::{Result, bail};
use virtgpud_ipc::console::{ClipboardPolicy, Paste};
use virtgpud_net::{Address, Origin};
use virtgpud_supervisor::SecretFiles;

use super::Mistake;

#[derive(clap::Args)]
#[command(next_help_heading = "Remote display")]
pub struct RemoteFlags {
    /// Serve VNC on HOST:PORT or unix:PATH. Further heads take the next ports, or PATH.1 and so on
    #[arg(long, value_name = "ADDRESS")]
    pub vnc: Option<Address>,
    /// Serve the web viewer on HOST:PORT, and print its URL
    #[arg(long, value_name = "ADDRESS")]
    pub web: Option<Address>,
    /// Ask VNC viewers for the password on the first line of this file [default: a new one at each start, on a TCP port]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// A PEM certificate chain, for VeNCrypt and HTTPS
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Take the web viewer's token from this file, so that its URL stays the same
    #[arg(long, value_name = "FILE")]
    web_token_file: Option<PathBuf>,
    /// A site under which the web viewer is reached, or whose pages may connect to it; repeatable
    #[arg(long, value_name = "URL")]
    pub web_origin: Vec<Origin>,
    /// Let viewers watch, but not type, point, resize or share the clipboard
    #[arg(long)]
    pub view_only: bool,
    /// When a VNC viewer's clipboard is typed into the guest
    #[arg(long, value_name = "WHEN", default_value = "hotkey", ignore_case = true)]
    pub paste: Paste,
    /// Which way the clipboard may cross
    #[arg(long, value_name = "WAY", default_value = "both", ignore_case = true)]
    pub clipboard: ClipboardPolicy,
    /// Make no VNC password, and serve other hosts even without TLS or a password
    #[arg(long)]
    insecure: bool,
}

impl RemoteFlags {
    fn is_guarded(&self, address: &Option<Address>) -> bool {
        address.as_ref().is_some_and(|address| !address.is_local()) && !self.insecure
    }

    pub fn vnc_requires_tls(&self) -> bool {
        self.is_guarded(&self.vnc)
    }

    /// Fails if they are too few for what other hosts could reach.
    pub fn secret_files(&self) -> Result<SecretFiles> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            bail!(Mistake("--tls-cert and --tls-key go together".into()));
        }
        let tls = self.tls_cert.clone().zip(self.tls_key.clone());
        if self.vnc_requires_tls() && (tls.is_none() || self.password_file.is_none()) {
            bail!(exposed("--vnc", "--password-file, --tls-cert and --tls-key"));
        }
        if self.is_guarded(&self.web) && tls.is_none() {
            bail!(exposed("--web", "--tls-cert and --tls-key"));
        }
        Ok(SecretFiles {
            tls,
            password: self.password_file.clone(),
            // Every local user reaches a loopback port. A Unix socket has its permissions.
            makes_password: matches!(self.vnc, Some(Address::Tcp(_))) && !self.insecure,
            token: self.web_token_file.clone(),
        })
    }
}

fn exposed(flag: &str, needs: &str) -> Mistake {
    Mistake(format!(
        "other hosts could reach {flag}, so it needs {needs}; or use 127.0.0.1 and a tunnel, or pass --insecure"
    ))
}
