//! Folders and archives, in each form that users have.

use std::fs;

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;

use super::{Home, greeting, listing, tar};
use crate::Files;
use crate::digest::sha256;
use crate::source::Source;
use crate::test_support::{Blobs, Compression, TestImage, compress};

const COMPRESSIONS: [Compression; 3] = [Compression::None, Compression::Gzip, Compression::Zstd];

fn foreign() -> TestImage {
    TestImage { architecture: "mips".into(), ..greeting("foreign") }
}

#[test]
fn a_plain_folder_is_used_as_it_is() {
    let home = Home::new();
    let image = home.open(home.path(".")).unwrap();
    assert_eq!(image.files, Files::Folder(home.path("")));
    assert!(!home.path("cache").exists());
}

#[test]
fn a_missing_path_is_not_a_reference() {
    let parse = |text: &str| Source::parse(text.as_ref()).map_err(|cause| cause.to_string());
    for path in ["/missing", "./missing", "../missing", "~/x", "x/", "app.tar", "a/app.tar.gz"] {
        assert_eq!(parse(path).unwrap_err(), "there is no such file or folder");
    }
    assert!(parse("").unwrap_err().contains("not a reference"));
    assert!(parse("Ubuntu 24").unwrap_err().contains("not a reference"));
    // Tests run in the crate's folder.
    assert!(matches!(parse("src"), Ok(Source::Folder(_))));
    let Ok(Source::Registry(reference)) = parse("ubuntu:24.04") else { panic!() };
    assert_eq!(reference.whole(), "docker.io/library/ubuntu:24.04");
}

#[test]
fn every_archive_gives_the_same_image() {
    let twice = tar().file("a", "1").finish();
    let mut image = TestImage::new([twice.clone(), tar().file("a", "2").finish(), twice]);
    image.environment = ["A=b=c", "EMPTY=", "bare", "=x", "ZERO=\0"].map(Into::into).into();
    image.user = "app:staff".into();
    for compression in COMPRESSIONS {
        image.compression = compression;
        for archive in [image.oci_archive(), image.docker_archive()] {
            for outer in COMPRESSIONS {
                let home = Home::new();
                let opened = home.open(home.write("image", compress(&archive, outer))).unwrap();
                assert_eq!(listing(&opened), ["a=1"]);
                assert_eq!(opened.environment, ["A=b=c", "EMPTY="]);
                assert_eq!(opened.user.as_deref(), Some("app:staff"));
                assert_eq!(opened.id, image.id());
            }
        }
    }
}

#[test]
fn dockers_manifest_stands_in_for_an_empty_index() {
    let home = Home::new();
    let image = TestImage { compression: Compression::None, ..greeting("hi") };
    let mut blobs = Blobs::default();
    blobs.add_image(&image);
    let name = |bytes: &[u8]| format!("blobs/sha256/{}", sha256(bytes).digest());
    let manifest =
        json!([{ "Config": name(&image.configuration()), "Layers": [name(&image.layers[0])] }]);
    let archive = blobs.layout_archive(&[]).file("manifest.json", manifest.to_string());
    assert_eq!(listing(&home.open(home.write("a.tar", archive.finish())).unwrap()), ["hello=hi"]);
}

#[test]
fn a_layout_gives_the_image_for_this_host() {
    let home = Home::new();
    let mut blobs = Blobs::default();
    let index = blobs.add_index(&[foreign(), greeting("ours")]);
    blobs.write_layout(&[index], &home.path("layout"));
    let image = home.open(home.path("layout")).unwrap();
    assert_eq!(listing(&image), ["hello=ours"]);
    assert_eq!(image.user, None);
}

#[test]
fn another_architecture_is_refused() {
    let home = Home::new();
    let mut blobs = Blobs::default();
    let index = blobs.add_index(&[foreign()]);
    let indexed = blobs.layout_archive(&[index]).finish();
    for archive in [indexed, foreign().oci_archive(), foreign().docker_archive()] {
        home.refuses(home.write("a.tar", archive), "it is for linux/mips, and this host runs only");
    }
}

#[test]
fn an_archive_may_have_many_tags_but_only_one_image() {
    let home = Home::new();
    let mut blobs = Blobs::default();
    let [one, same, other] = [("1", "a"), ("latest", "a"), ("2", "b")].map(|(tag, text)| {
        let mut entry = blobs.add_image(&greeting(text));
        entry["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });
        entry
    });
    home.open(home.write("a.tar", blobs.layout_archive(&[one.clone(), same]).finish())).unwrap();
    let two = home.write("b.tar", blobs.layout_archive(&[one, other]).finish());
    home.refuses(two, "several images (1, 2)");
}

#[test]
fn a_change_to_any_blob_is_noticed() {
    for compression in COMPRESSIONS {
        let mut blobs = Blobs::default();
        let entries = [blobs.add_image(&TestImage { compression, ..greeting("hi") })];
        for (digest, bytes) in blobs.0.clone() {
            let home = Home::new();
            let mut changed = Blobs(blobs.0.clone());
            // In a gzip file, this byte is a time that nothing else checks.
            let place = if compression == Compression::Gzip { 4 } else { bytes.len() - 1 };
            changed.0.get_mut(&digest).unwrap()[place] ^= 1;
            let archive = home.write("a.tar", changed.layout_archive(&entries).finish());
            let words = if compression == Compression::Zstd { "" } else { "it is damaged" };
            home.refuses(archive, words);
            assert_eq!(home.cache_files().len(), 0);
        }
    }
}

#[test]
fn other_layers_cannot_take_an_images_place_in_the_cache() {
    let home = Home::new();
    let manifest = json!([{ "Config": "config", "Layers": ["layer"] }]);
    let archive = tar()
        .file("manifest.json", manifest.to_string())
        .file("config", greeting("good").configuration())
        .file("layer", &greeting("evil").layers[0]);
    home.refuses(home.write("a.tar", archive.finish()), "it is damaged");
}

#[test]
fn what_is_no_image_is_refused() {
    let home = Home::new();
    let whole = greeting("hi").oci_archive();
    let zipped = compress(&whole, Compression::Gzip);
    let looping = tar().symlink("index.json", "index.json").finish();
    for (bytes, words) in [
        (&b""[..], "neither an OCI archive"),
        (&tar().file("bin/sh", "").finish(), "unpack it and name the folder"),
        (&looping, "neither an OCI archive"),
        (&[b'x'; 2000], "cannot read it as tar"),
        (b"\xfd7zXZ\0", "xz or bzip2"),
        (&whole[..1600], "cut short"),
        (&zipped[..zipped.len() / 2], "cannot decompress it"),
        (&tar().file("index.json", "[1").finish(), "its manifest is not valid"),
        (&tar().file("index.json", vec![b' '; 9 << 20]).finish(), "too large"),
    ] {
        home.refuses(home.write("a.tar", bytes), words);
    }
}

#[test]
fn a_fifo_is_not_waited_for() {
    let home = Home::new();
    fs::create_dir(home.path("layout")).unwrap();
    home.write("layout/oci-layout", "");
    mkfifoat(CWD, home.path("layout/index.json"), Mode::RUSR).unwrap();
    home.refuses(home.path("layout"), "not a regular file");
    home.refuses(home.path("layout/index.json"), "neither a folder nor a regular file");
}
