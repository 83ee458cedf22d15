//! The flags of `virtgpud gateway` that stand for keys of its config file.

use std::path::PathBuf;

use virtgpud_net::{Address, Site, SocketMode};

// A doc comment here would replace the help of the command that includes these flags.
#[derive(Clone, clap::Args)]
pub struct Flags {
    /// Listen on HOST:PORT or unix:PATH [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDRESS")]
    pub(super) listen: Option<Address>,
    /// Who may connect to a Unix socket [default: 600]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub(super) socket_mode: Option<SocketMode>,
    /// Where browsers find the gateway, such as https://vms.example.org; needed behind a proxy
    #[arg(long, value_name = "URL")]
    pub(super) site: Option<Site>,
    /// A PEM certificate chain [default: one that the gateway makes]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Serve without TLS, to a proxy that has it
    #[arg(long, conflicts_with = "tls_cert")]
    pub(super) plain_http: bool,
    /// Confine the process with Landlock and seccomp [default: enforce]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub(super) sandbox: Option<virtgpud_sandbox::Mode>,
}
