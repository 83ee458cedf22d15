//! Using, sharing, listing and removing cached images.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Home, disk, greeting, listing};
use crate::progress::Reporter;
use crate::test_support::{Compression, compress};
use crate::{CachedTag, Progress, Stage, cached_images, open_blocking, remove_cached_image};

#[test]
fn a_second_use_reads_nothing_and_is_noted() {
    let home = Home::new();
    let archive = home.write("a.tgz", compress(&greeting("hi").oci_archive(), Compression::Gzip));
    let mut last = None;
    let first = home.open_watching(archive.as_ref(), &mut |it| last = Some(it)).unwrap();
    assert_eq!(last.map(|it| (it.stage, it.done, it.total)), Some((Stage::Writing, 2, 2)));

    File::open(disk(&first).with_extension("json")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    let second = home.open_watching(archive.as_ref(), &mut |it| panic!("{it:?}")).unwrap();
    assert_eq!(second, first);
    let last_use = cached_images(&home.path("cache")).unwrap()[0].last_use;
    assert!(last_use > SystemTime::now() - Duration::from_secs(60));
}

#[test]
fn a_changed_archive_is_noticed_despite_its_size_and_time() {
    let home = Home::new();
    for text in ["one", "two"] {
        let archive = home.write("a.tar", greeting(text).docker_archive());
        File::open(&archive).unwrap().set_modified(UNIX_EPOCH).unwrap();
        assert_eq!(listing(&home.open(archive).unwrap()), [format!("hello={text}")]);
    }
}

#[test]
fn images_are_private_and_can_be_listed_and_removed() {
    let home = Home::new();
    let cache = home.path("cache");
    assert_eq!(cached_images(&cache).unwrap(), []);
    let archive = home.write("a.tar", greeting("hi").oci_archive());
    let image = home.open(&archive).unwrap();
    for path in home.cache_files().iter().chain([&cache]) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    let [cached] = &cached_images(&cache).unwrap()[..] else { panic!() };
    assert_eq!(&cached.path, disk(&image));
    assert_eq!(cached.source, archive.to_str().unwrap());
    assert_eq!(cached.size, 4096);
    assert!(remove_cached_image(&archive).is_err());
    remove_cached_image(&cached.path).unwrap();
    assert_eq!(home.cache_files().len(), 0);
}

#[test]
fn any_lost_file_is_made_again() {
    let home = Home::new();
    let archive = home.write("a.tar", greeting("hi").oci_archive());
    let image = home.open(&archive).unwrap();
    for file in home.cache_files() {
        fs::remove_file(&file).unwrap();
        assert_eq!(home.open(&archive).unwrap(), image);
        assert!(file.exists());
    }
}

#[test]
fn users_of_one_image_at_once_get_one_file() {
    let home = Home::new();
    let archive = home.write("a.tar", greeting(&"x".repeat(4 << 20)).oci_archive());
    let inode = || fs::metadata(disk(&home.open(&archive).unwrap())).unwrap().ino();
    let inodes = thread::scope(|scope| [(); 4].map(|()| scope.spawn(inode)).map(|it| it.join()));
    assert_eq!(inodes.map(Result::unwrap), [inode(); 4]);
    assert_eq!(home.cache_files().len(), 3);
}

#[test]
fn a_user_waits_for_the_one_that_is_flattening() {
    let home = Home::new();
    let image = greeting("hi");
    fs::create_dir(home.path("cache")).unwrap();
    let path = home.path(&format!("cache/{}.lock", image.id().trim_start_matches("sha256:")));
    let lock = File::create(path).unwrap();
    lock.lock().unwrap();
    let mut lock = Some(lock);
    let archive = home.write("a.tar", image.oci_archive());
    let mut release = |progress: Progress| {
        if let Some(_released) = lock.take() {
            assert_eq!(progress.stage, Stage::Waiting);
        }
    };
    assert_eq!(listing(&home.open_watching(archive.as_ref(), &mut release).unwrap()), ["hello=hi"]);
}

#[test]
fn work_that_is_no_longer_wanted_leaves_nothing() {
    let home = Home::new();
    let archive = home.write("a.tar", greeting("hi").oci_archive());
    let (sender, _) = tokio::sync::watch::channel(None);
    let reporter = Reporter::new(sender);
    let opened = open_blocking(
        archive.as_ref(),
        &home.path("cache"),
        CachedTag::Check,
        &Default::default(),
        &reporter,
    );
    assert_eq!(opened.unwrap_err().to_string(), "it is no longer wanted");
    assert_eq!(home.cache_files().len(), 0);
}
