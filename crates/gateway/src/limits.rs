//! This crate's caps and deadlines, each with its reason.

use std::ops::RangeInclusive;
use std::time::Duration;

use virtgpud_viewer::limits::MAX_VIEWERS;

/// The most connections that are not WebSockets.
pub const MAX_GATEWAY_CONNECTIONS: usize = 1024;
/// The most connections from one remote host that are not WebSockets. A browser opens six.
pub const MAX_GATEWAY_CONNECTIONS_PER_HOST: usize = 256;
/// The most WebSockets of one person or one share link. A page has one for each head, and two more.
pub const MAX_SOCKETS_PER_VISITOR: usize = 256;
/// The most WebSockets of one kind that all watchers of a machine have. The rest of a backend's
/// viewers are for those in control.
pub const MAX_WATCHERS: usize = MAX_VIEWERS * 3 / 4;
/// How many events one person or link may put in the audit log at once.
pub const AUDIT_BURST: u32 = 2048;
/// After a burst, a visitor gets this many more events at a time, since a page needs several to connect.
pub const AUDIT_REFILL: u32 = 8;
/// How often a visitor gets [`AUDIT_REFILL`] more events. That comes to at most 6 MiB a day.
pub const AUDIT_REFILL_PERIOD: Duration = Duration::from_secs(80);
/// The gateway is healthy while its audit log has room for this much more.
pub const AUDIT_ROOM_BYTES: u64 = 4096;
/// How often an open console checks that its visitor may still be there.
pub const ACCESS_POLL: Duration = Duration::from_millis(200);
/// The pause between two guesses from a host that has used up its free ones.
pub const LOGIN_PACE: Duration = Duration::from_secs(2);
/// The most logins from one address that wait for their turn. Each holds a connection.
pub const MAX_WAITING_LOGINS: usize = 8;
/// A password's length in characters.
pub const PASSWORD_LENGTH: RangeInclusive<usize> = 8..=1024;
/// The most browsers in which one person is logged in. One more ends the oldest login.
pub const MAX_LOGINS_PER_PERSON: usize = 32;
/// The most share links of one person that have not expired.
pub const MAX_SHARES_PER_PERSON: usize = 100;
/// An expired login or link is stored for this much longer, in case the clock is ahead.
pub const EXPIRED_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// The newest this many logins, and as many links, are stored whatever the clock says.
pub const EXPIRED_KEPT: usize = 256;
/// The spare state file has room for this much more than the state, for a narrower but longer right.
pub const STATE_SLACK_BYTES: u64 = 16 << 10;
/// The largest state file, in which a login takes some 200 bytes.
pub const MAX_STATE_BYTES: usize = 16 << 20;
/// The largest body of a login, or of a request for a share link.
pub const MAX_FORM_BYTES: usize = 8 << 10;
/// How long a person has for logging in at an OpenID provider.
pub const OPENID_DEADLINE: Duration = Duration::from_secs(600);
/// How long a provider's addresses are trusted without asking again.
pub const OPENID_CACHE: Duration = Duration::from_secs(60);
/// The largest status of a backend, or answer of an OpenID provider.
pub const MAX_ANSWER_BYTES: usize = 256 << 10;
/// How many Pods we ask Kubernetes for at a time.
pub const PODS_PER_PAGE: usize = 100;
/// The largest answer of Kubernetes, which is such a page of Pods.
pub const MAX_KUBERNETES_ANSWER_BYTES: usize = 8 << 20;
/// The most Pods that are listed.
pub const MAX_PODS: usize = 5000;
/// How often the Pods are listed when nobody asks. A new one waits so long for its token.
pub const POD_POLL: Duration = Duration::from_secs(5);
/// How long another host may take, from the start of a connection to the head of its answer.
pub const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// How long what is known of a machine counts as current.
pub const STATUS_AGE: Duration = Duration::from_secs(1);
/// How long the page's list waits for a current status, before it shows an older one.
pub const STATUS_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a VNC server's thumbnail counts as current. Each costs a whole frame.
pub const VNC_THUMBNAIL_AGE: Duration = Duration::from_secs(3);
/// How long a VNC server's state counts as current. Asking for it costs a whole frame too.
pub const VNC_STATE_AGE: Duration = Duration::from_secs(30);
/// The pause after a login to a VNC server has failed for a wrong setting. TigerVNC shuts out a host
/// that is quicker.
pub const VNC_REFUSAL_AGE: Duration = Duration::from_secs(300);
/// How long a thumbnail waits for more of a screen that comes in parts.
pub const VNC_PART_DEADLINE: Duration = Duration::from_secs(2);
/// The most thumbnails of VNC servers that are made at once.
pub const MAX_VNC_THUMBNAILS: usize = 8;
/// The most updates of a VNC server that a page has not drawn yet.
pub const VNC_UPDATES_IN_FLIGHT: usize = 2;
/// The pause after each character that is typed at a VNC server.
pub const VNC_TYPE_DELAY: Duration = Duration::from_millis(12);
/// The most that is passed on at once between a backend and a browser.
pub const RELAY_BYTES: usize = 32 << 10;
/// A person's looks at one machine's thumbnail make one line of the audit log in this time.
pub const THUMBNAIL_AUDIT_GAP: Duration = Duration::from_secs(3600);
