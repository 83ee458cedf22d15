//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// What an image's layers may unpack to, all together. The largest images with CUDA have half of it.
pub const MAX_IMAGE_BYTES: u64 = 64 << 30;
/// How many entries an image's layers may have, all together. Each takes some 500 bytes of memory.
pub const MAX_ENTRIES: u64 = 2_000_000;
/// The length of all paths, and of all links that they lead through. It bounds memory and lookups.
pub const MAX_NAME_BYTES: u64 = 512 << 20;
/// How many layers an image may have. Docker stops at 125, and Podman at 500.
pub const MAX_LAYERS: usize = 512;
/// How many user and group IDs an image may use. The squashfs writer searches them for each file.
pub const MAX_OWNERS: usize = 2048;
/// The longest path or link target: Linux's `PATH_MAX`, less the closing zero.
pub const MAX_PATH_BYTES: usize = 4095;
/// The longest name in a folder: Linux's `NAME_MAX`.
pub const MAX_FILE_NAME_BYTES: usize = 255;
/// How deep folders may nest. Each level takes a stack frame of the squashfs writer.
pub const MAX_DEPTH: usize = 128;
/// How many symbolic links one path may lead through, as in Linux.
pub const MAX_LINKS: usize = 40;
/// The headers of one tar entry, which are held in memory. Docker's reader has the same limit.
pub const MAX_HEADER_BYTES: u64 = 1 << 20;
/// How many files an image's archive may hold. It needs four for each layer at most.
pub const MAX_ARCHIVE_MEMBERS: usize = 16_384;
/// The largest index, manifest or configuration. It is twice what registries must accept.
pub const MAX_DOCUMENT_BYTES: usize = 8 << 20;
/// How many indexes may lead to a manifest. `docker save` writes two.
pub const MAX_NESTED_INDEXES: usize = 4;
/// How many characters of an image's or a registry's own text a message repeats.
pub const MAX_QUOTED_CHARS: usize = 200;

/// How many redirects one request follows. Registries use one or two, to reach their storage.
pub const MAX_REDIRECTS: usize = 8;
/// How long a registry may take to say whether a cached tag has moved. Each use waits so long offline.
pub const TAG_CHECK_DEADLINE: Duration = Duration::from_secs(5);
/// How long a token, a manifest or a configuration may take. A mirror may have to fetch it first.
pub const DOCUMENT_DEADLINE: Duration = Duration::from_secs(60);
/// How long one layer may take. It allows for 10 GiB at 4 Mbit/s.
pub const LAYER_DEADLINE: Duration = Duration::from_secs(6 * 3600);
/// How long looking up a host, or connecting to it, may take. It allows for a few lost packets.
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
/// How long a registry may be silent in the middle of an answer.
pub const SILENCE_DEADLINE: Duration = Duration::from_secs(60);
/// How long credential helpers may take. One may ask the user to unlock a keyring.
pub const LOGIN_DEADLINE: Duration = Duration::from_secs(60);

/// How often a process looks whether another one has finished the image that both want.
pub const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Two changes of a file within this time may get the same time stamp. It is two of the slowest ticks.
pub const TIME_STAMP_RESOLUTION: Duration = Duration::from_millis(20);
/// How much of Mesa's library is searched for the virgl driver. Debian's has 45 MiB.
pub const MAX_MESA_LIBRARY_BYTES: u64 = 256 << 20;
