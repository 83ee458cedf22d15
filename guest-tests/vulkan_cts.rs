//! Khronos's conformance tests through Venus, beside the same lavapipe used directly.
//!
//! No distribution has them, so `DEQP_VK` names the program. Its folder `vulkan` must be beside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Xvfb, artifact, stdout};
use crate::vulkan::start;

const OPTIONS: &str = "--deqp-caselist-file=cases --deqp-shadercache=disable \
    --deqp-log-filename=/dev/null --deqp-log-images=disable --deqp-log-flush=disable";

fn lines(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn chosen_cases(program: &Path) -> Vec<String> {
    let mut lister = Command::new(program);
    lister.args(["--deqp-runmode=stdout-caselist", "--deqp-log-filename=/dev/null"]);
    let all = stdout(lister.current_dir(program.parent().unwrap()).output().unwrap());
    let sample = |line: &str| {
        let (group, step) = line.split_once(' ').unwrap();
        let prefix = format!("dEQP-VK.{group}.");
        let names = all.lines().filter_map(|line| line.strip_prefix("TEST: "));
        names.filter(move |name| name.starts_with(&prefix)).step_by(step.parse().unwrap())
    };
    lines(include_str!("conformance/vulkan.txt")).flat_map(sample).map(String::from).collect()
}

/// Each case's verdict, such as `Fail (…)`. After a crash, the program is started again for the rest.
fn verdicts(cases: &[String], list: PathBuf, mut deqp: Command) -> BTreeMap<String, String> {
    let mut verdicts = BTreeMap::new();
    while verdicts.len() < cases.len() {
        let rest: Vec<_> = cases.iter().filter(|it| !verdicts.contains_key(*it)).cloned().collect();
        fs::write(&list, rest.join("\n") + "\n").unwrap();
        let output = deqp.output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("Test case '"), "{output:?}");
        for (name, said) in text.split("Test case '").filter_map(|it| it.split_once("'..")) {
            let verdict = said.lines().find_map(|line| line.strip_prefix("  "));
            verdicts.insert(name.into(), verdict.unwrap_or("Crash").into());
        }
    }
    verdicts
}

#[test]
#[ignore = "long, and needs DEQP_VK; run scripts/test conformance"]
fn venus_beside_lavapipe() {
    let program = fs::canonicalize(std::env::var_os("DEQP_VK").expect("set DEQP_VK")).unwrap();
    let (cases, guest) = (chosen_cases(&program), start("--desktop x11 --vulkan --memory 4G"));
    let mut copy = Command::new("cp");
    copy.arg("-rL").arg(&program).arg(program.with_file_name("vulkan")).arg(guest.place.path(""));
    stdout(copy.output().unwrap());
    let script = format!(
        "exec timeout 1800 stdbuf -oL ./{} {OPTIONS}",
        program.file_name().unwrap().display()
    );

    let server = Xvfb::start(800, 600);
    let mut direct = server.command("sh");
    direct.args(["-c", &script]).env("VK_LOADER_DRIVERS_SELECT", "lvp_*");
    direct.current_dir(guest.place.path(""));
    let [theirs, ours] = [direct, guest.script("", &script)]
        .map(|deqp| verdicts(&cases, guest.place.path("cases"), deqp));

    let passes = |verdict: &&String| verdict.starts_with("Pass");
    let [passed, expected] = [&ours, &theirs].map(|all| all.values().filter(passes).count());
    println!("of {} tests, Venus passes {passed} and lavapipe {expected}", cases.len());
    assert!(expected * 2 > cases.len(), "the reference does not work");
    let kind = |verdict: &str| verdict.split(' ').next().map(String::from);
    let differences: Vec<_> = (cases.iter().filter(|it| kind(&ours[*it]) != kind(&theirs[*it])))
        .map(|case| format!("{case}: Venus: {}; lavapipe: {}", ours[case], theirs[case]))
        .collect();
    fs::write(artifact(".txt"), differences.join("\n")).unwrap();
    let known = include_str!("conformance/vulkan-differences.txt");
    let is_new = |line: &&String| {
        !line.contains("Venus: Pass") && !lines(known).any(|part| line.contains(part))
    };
    let new: Vec<_> = differences.iter().filter(is_new).collect();
    assert!(new.is_empty(), "{new:#?}");
}
