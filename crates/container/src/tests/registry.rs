//! Pulling from registries on loopback.

use serde_json::json;

use super::{Home, greeting, listing};
use crate::test_support::{Access, Fault, IDENTITY_TOKEN, PASSWORD, TestImage, TestRegistry};

#[test]
fn a_tag_takes_one_request_until_it_moves() {
    let home = Home::new();
    let registry = TestRegistry::start(Access::Open);
    let reference = registry.push("team/app:1", &greeting("one"));
    let first = home.open(&reference).unwrap();
    assert_eq!(listing(&first), ["hello=one"]);
    registry.take_requests();
    assert_eq!(home.open(&reference).unwrap(), first);
    assert_eq!(registry.take_requests(), ["HEAD /v2/team/app/manifests/1"]);

    registry.push("team/app:1", &greeting("two"));
    assert_eq!(listing(&home.open(&reference).unwrap()), ["hello=two"]);
}

#[test]
fn a_digest_is_checked_and_then_takes_no_request() {
    let home = Home::new();
    let registry = TestRegistry::start(Access::Open);
    let foreign = TestImage { architecture: "mips".into(), ..greeting("foreign") };
    registry.push_with("app:1", |blobs| blobs.add_index(&[foreign, greeting("ours")]));
    let port = registry.address().port();
    let reference = format!("localhost:{port}/app@{}", registry.digest_of("app:1"));
    assert_eq!(listing(&home.open(&reference).unwrap()), ["hello=ours"]);
    registry.take_requests();
    home.open(&reference).unwrap();
    assert_eq!(registry.take_requests(), [""; 0]);

    let other = format!("sha256:{}", "0".repeat(64));
    registry.push(&format!("app:{other}"), &greeting("other"));
    home.refuses(format!("localhost:{port}/app@{other}"), "it is damaged");
}

#[test]
fn a_cached_tag_outlives_its_registry() {
    let home = Home::new();
    let registry = TestRegistry::start(Access::Open);
    let reference = registry.push("app:1", &greeting("hi"));
    assert_eq!(home.open(&reference).unwrap().registry_failure, None);
    let failure = || home.open(&reference).unwrap().registry_failure.unwrap();

    for (fault, words) in
        [(Fault::Status(503), "503"), (Fault::Status(429), "429"), (Fault::Silence, "in time")]
    {
        registry.set_fault(Some(fault));
        assert!(failure().contains(words));
    }
    // These are answers: the image is gone, or the user may no longer have it.
    for (status, words) in [(404, "has no such image"), (403, "refuses access")] {
        registry.set_fault(Some(Fault::Status(status)));
        home.refuses(&reference, words);
    }
}

#[test]
fn logins_come_from_docker_or_podman() {
    for access in [Access::Basic, Access::Bearer] {
        for file in ["config.json", "auth.json"] {
            let home = Home::new();
            let registry = TestRegistry::start(access);
            let reference = registry.push("app:1", &greeting("hi"));
            home.refuses(&reference, &format!("docker login {}", registry.address()));
            home.write(file, "{");
            home.refuses(&reference, "it is not valid");
            home.write(file, registry.login_file("wrong"));
            home.refuses(&reference, &format!("the login from {}", home.path(file).display()));
            home.write(file, registry.login_file(PASSWORD));
            assert_eq!(listing(&home.open(&reference).unwrap()), ["hello=hi"]);
        }
    }
}

#[test]
fn an_identity_token_is_traded_for_a_token() {
    let home = Home::new();
    let registry = TestRegistry::start(Access::Bearer);
    let login = json!({ registry.address().to_string(): { "identitytoken": IDENTITY_TOKEN } });
    home.write("config.json", json!({ "auths": login }).to_string());
    home.open(registry.push("app:1", &greeting("hi"))).unwrap();
}

#[test]
fn a_public_image_needs_no_working_helper() {
    let home = Home::new();
    home.write("config.json", r#"{"credsStore":"that-is-not-installed"}"#);
    let private = TestRegistry::start(Access::Bearer);
    home.refuses(private.push("app:1", &greeting("hi")), "its credential helper cannot be run");
    let public = TestRegistry::start(Access::AnonymousBearer);
    home.open(public.push("app:1", &greeting("hi"))).unwrap();
}

#[test]
fn a_login_does_not_follow_a_redirect() {
    for storage_access in [Access::Open, Access::Bearer] {
        let home = Home::new();
        let registry = TestRegistry::start(Access::Basic);
        let storage = TestRegistry::start(storage_access);
        home.write("config.json", registry.login_file(PASSWORD));
        storage.push("app:1", &greeting("hi"));
        registry.set_fault(Some(Fault::BlobsAt(storage.address())));
        let opened = home.open(registry.push("app:1", &greeting("hi")));
        assert_eq!(opened.is_ok(), storage_access == Access::Open);
        let requests = storage.take_requests();
        assert!(!requests.is_empty());
        assert!(!requests.iter().any(|request| request.ends_with("authorized")), "{requests:?}");
    }
}

#[test]
fn endless_redirects_and_manifests_are_refused() {
    let home = Home::new();
    let registry = TestRegistry::start(Access::Open);
    home.refuses(registry.push_with("huge:1", |it| it.add("x", vec![b' '; 9 << 20])), "too large");
    registry.set_fault(Some(Fault::BlobsAt(registry.address())));
    home.refuses(registry.push("app:1", &greeting("hi")), "redirects more than");
}
