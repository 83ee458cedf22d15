//! What layers make of the file system, and which layers are refused.

use backhand::NodeHeader;

use super::{Home, listing, read_back, tar};
use crate::limits::{MAX_DEPTH, MAX_HEADER_BYTES, MAX_IMAGE_BYTES, MAX_OWNERS};
use crate::test_support::{EntryType, MTIME, TarBuilder, TestImage};

fn archive<const N: usize>(home: &Home, layers: [TarBuilder; N]) -> std::path::PathBuf {
    home.write("image.tar", TestImage::new(layers.map(TarBuilder::finish)).oci_archive())
}

fn flattened<const N: usize>(layers: [TarBuilder; N]) -> Vec<String> {
    let home = Home::new();
    listing(&home.open(archive(&home, layers)).unwrap())
}

#[track_caller]
fn assert_refused(layer: TarBuilder, words: &str) {
    let home = Home::new();
    home.refuses(archive(&home, [layer]), words);
    assert_eq!(home.cache_files().len(), 0);
}

fn owned(mode: u32, uid: u64, gid: u64) -> impl FnOnce(&mut tar::Header) {
    move |header| {
        header.set_mode(mode);
        header.set_uid(uid);
        header.set_gid(gid);
    }
}

fn device(major: u32, minor: u32) -> impl FnOnce(&mut tar::Header) {
    move |header| {
        header.set_device_major(major).unwrap();
        header.set_device_minor(minor).unwrap();
    }
}

#[test]
fn owners_modes_and_times_are_kept() {
    let home = Home::new();
    let lower = tar()
        .entry(EntryType::Directory, "./", &[], owned(0o750, 7, 8))
        .entry(EntryType::Directory, "tmp", &[], owned(0o700, 0, 0))
        .entry(EntryType::Regular, "su", b"x", owned(0o106755, 1000, 4_000_000_000))
        .hard_link("also-su", "su");
    let upper = tar().entry(EntryType::Directory, "tmp", &[], owned(0o1777, 0, 5)).file("a/b", "");
    let nodes = read_back(&home.open(archive(&home, [lower, upper])).unwrap());
    let mtime = MTIME as u32;
    assert_eq!(nodes[""].0, NodeHeader::new(0o750, 7, 8, 0));
    assert_eq!(nodes["su"].0, NodeHeader::new(0o6755, 1000, 4_000_000_000, mtime));
    assert_eq!(nodes["also-su"], nodes["su"]);
    assert_eq!(nodes["tmp"].0, NodeHeader::new(0o1777, 0, 5, mtime));
    assert_eq!(nodes["a"].0, NodeHeader::new(0o755, 0, 0, 0));
}

#[test]
fn every_kind_of_entry_is_kept() {
    let layer = tar()
        .entry(EntryType::XGlobalHeader, "global", b"12 comment=\n", |_| {})
        .entry(EntryType::Block, "block", &[], device(259, 0x12345))
        .entry(EntryType::Char, "char", &[], device(1, 3))
        .file("empty", "")
        .entry(EntryType::Fifo, "fifo", &[], |_| {})
        .symlink("link", "../x//y/")
        .file("old-folder/", "");
    let expected = [
        "block block 12310345",
        "char char 103",
        "empty=",
        "fifo|",
        "link -> ../x//y/",
        "old-folder/",
    ];
    assert_eq!(flattened([layer]), expected);
}

#[test]
fn large_files_and_their_hard_links_are_whole() {
    let text: String = (0..100_000).map(|number| number.to_string()).collect();
    let lower = tar().file("a", &text).hard_link("b", "./a");
    let upper = tar().hard_link("c", "/b").file("a", "new");
    assert_eq!(
        flattened([lower, upper]),
        ["a=new".into(), format!("b={text}"), format!("c={text}")]
    );
}

#[test]
fn an_entry_replaces_one_of_another_kind() {
    let lower = tar().file("a/x", "1").file("b", "1").file("c/x", "1").symlink("d", "c");
    let upper = tar().file("a", "2").folder("b").folder("c").folder("d");
    assert_eq!(flattened([lower, upper]), ["a=2", "b/", "c/", "c/x=1", "d/"]);
}

#[test]
fn a_whiteout_hides_only_lower_layers() {
    let lower = tar().file("a/x", "1").file("b", "1").file("c/x", "1").file("d", "1");
    let upper = tar()
        .file(".wh.a", "")
        .file("b", "2")
        .file(".wh.b", "")
        .file("c/y", "2")
        .file(".wh.c", "")
        .file(".wh.d", "")
        .file("d", "2")
        .file("missing/.wh.x", "")
        .file("c/.wh...", "");
    assert_eq!(flattened([lower, upper]), ["b=2", "c/", "c/y=2", "d=2"]);
}

#[test]
fn an_opaque_whiteout_works_wherever_it_stands() {
    let lower = || tar().file("a/old", "1").file("a/sub/old", "1").file("b", "1");
    let first = tar().file("a/.wh..wh..opq", "").file("a/sub/new", "2");
    let last = tar().file("a/sub/new", "2").file("a/.wh..wh..opq", "");
    for upper in [first, last] {
        assert_eq!(flattened([lower(), upper]), ["a/", "a/sub/", "a/sub/new=2", "b=1"]);
    }
}

#[test]
fn an_opaque_folder_in_place_of_a_link_spares_the_target() {
    let lower = tar().file("usr/x", "1").symlink("lib", "usr");
    let upper = tar().folder("lib").file("lib/.wh..wh..opq", "");
    assert_eq!(flattened([lower, upper]), ["lib/", "usr/", "usr/x=1"]);
}

#[test]
fn entries_are_written_through_linked_parents() {
    let lower =
        tar().file("usr/lib/old", "1").symlink("lib", "usr/lib").symlink("usr/up", "/lib/..");
    let upper =
        tar().file("lib/new", "2").file("lib/.wh.old", "").hard_link("usr/up/hard", "lib/new");
    let expected =
        ["lib -> usr/lib", "usr/", "usr/hard=2", "usr/lib/", "usr/lib/new=2", "usr/up -> /lib/.."];
    assert_eq!(flattened([lower, upper]), expected);
}

#[test]
fn no_path_leaves_the_image() {
    let layer =
        tar().file("../../a", "1").file("/b", "2").symlink("out", "../../c").file("out/d", "3");
    assert_eq!(flattened([layer]), ["a=1", "b=2", "c/", "c/d=3", "out -> ../../c"]);
}

#[test]
fn a_layer_may_be_empty_or_lack_its_trailer() {
    let home = Home::new();
    let unpadded = tar().file("a", "1").finish()[..513].to_vec();
    let image = TestImage::new([Vec::new(), unpadded]);
    assert_eq!(listing(&home.open(home.write("a.tar", image.oci_archive())).unwrap()), ["a=1"]);
    assert_eq!(flattened([]), [""; 0]);
}

#[test]
fn the_deepest_folder_and_the_most_owners_fit() {
    let mut layer = tar().file(&["d"; MAX_DEPTH].join("/"), "");
    for id in 1..MAX_OWNERS as u64 {
        layer = layer.entry(EntryType::Regular, format!("f{id}"), &[], owned(0o644, id, id));
    }
    assert_eq!(flattened([layer]).len(), MAX_DEPTH + MAX_OWNERS - 1);
}

#[test]
fn bad_paths_are_refused() {
    assert_refused(tar().symlink("a", "b").symlink("b", "a").file("a/x", ""), "a loop of links");
    assert_refused(tar().file("a", "").file("a/b", ""), "a/b: its parent is not a folder");
    assert_refused(tar().file(".", ""), "the root must be a folder");
    assert_refused(tar().hard_link("a", "/\x1bx"), "hard link to ?x, which is missing");
    assert_refused(tar().folder("a").hard_link("a/b", "a"), "hard link to a folder");
    assert_refused(tar().symlink("a", ""), "no target");
    assert_refused(tar().file(&"x".repeat(256), ""), "over 255 bytes");
    assert_refused(tar().file(&"x/".repeat(3000), ""), "longer than 4095 bytes");
    assert_refused(tar().file(&"x/".repeat(MAX_DEPTH + 1), ""), "folders deep");
    assert_refused(tar().file(&format!("{}\0x", "x".repeat(100)), ""), "a zero byte");
}

#[test]
fn bad_headers_are_refused() {
    let huge = vec![b'x'; MAX_HEADER_BYTES as usize];
    for kind in [EntryType::XHeader, EntryType::GNULongName, EntryType::GNULongLink] {
        assert_refused(tar().entry(kind, "h", &huge, |_| {}).file("a", ""), "1 MiB of headers");
    }
    let claiming = |size| tar().entry(EntryType::Regular, "a", &[], |it| it.set_size(size));
    assert_refused(claiming(MAX_IMAGE_BYTES + 1), "more than 64 GiB");
    assert_refused(claiming(1 << 20), "ends in the middle");
    let sparse = tar().entry(EntryType::XHeader, "h", b"22 GNU.sparse.major=1\n", |_| {});
    assert_refused(sparse.file("a", ""), "sparse files");
    assert_refused(tar().entry(EntryType::new(b'M'), "a", &[], |_| {}), "'M', is not known");
    assert_refused(tar().entry(EntryType::Char, "a", &[], device(5000, 0)), "device number");
    assert_refused(tar().entry(EntryType::Fifo, "a", &[], owned(0, 1 << 32, 0)), "its owner");
}

#[test]
fn hard_links_count_as_copies() {
    let size = 16 << 20;
    let mut layer = tar().file("a", vec![0; size]);
    for number in 0..MAX_IMAGE_BYTES / size as u64 {
        layer = layer.hard_link(&number.to_string(), "a");
    }
    assert_refused(layer, "more than 64 GiB");
}

#[test]
fn too_many_owners_are_refused() {
    let mut layer = tar();
    for id in 0..=MAX_OWNERS as u64 {
        layer = layer.entry(EntryType::Fifo, id.to_string(), &[], owned(0, id, 0));
    }
    assert_refused(layer, "user and group IDs");
}
