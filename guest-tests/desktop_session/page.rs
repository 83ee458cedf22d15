//! Working in the desktop from the web page.

use serde_json::json;

use crate::harness::Guest;
use crate::support::{Browser, Picture, ensure, eventually};

/// `open_field` has the guest show an empty text field that has the focus, and returns
/// where its first line is.
pub fn check(guest: &mut Guest, open_field: impl FnOnce(&mut Guest) -> [u32; 4]) {
    let mut browser = Browser::open(guest.backend.status()["web"].as_str().unwrap());
    browser.run("await page.context().grantPermissions(['clipboard-read', 'clipboard-write'])");
    let height = browser.evaluate("document.querySelector('#stage').clientHeight");
    guest.wait_for_screen(|screen| screen.has_size(1400, height.as_u64().unwrap() as u32));
    let field = open_field(guest);

    // The guest reads its clipboard when it gets the keys, so a paste that came late would show.
    let mut expected = String::new();
    for (text, is_composed) in [("Grüße → 客人", false), (", and then ✓", false), ("你好", true)]
    {
        let ink = |screen: &Picture| {
            screen
                .crop(field)
                .pixels
                .iter()
                .filter(|&&it| it != screen.at(field[0] + field[2] - 1, field[1]))
                .count()
        };
        let earlier = ink(&guest.backend.screenshot());
        if is_composed {
            browser.run(&format!("await tools.command('Input.insertText', {{ text: '{text}' }})"));
        } else {
            browser.evaluate(&format!("navigator.clipboard.writeText({})", json!(text)));
            browser.press("Control+v");
        }
        // A blinking caret makes less of a difference.
        guest.wait_for_screen(|screen| {
            ensure(ink(screen) > earlier + 60, || "nothing is pasted".into())
        });
        expected += text;
    }
    // As fast as a phone types: letters with keys, and between them letters that must be pasted.
    let word = "élèveàñü";
    browser.run(&format!(
        "for (const text of '{word}') await tools.command('Input.insertText', {{ text }})"
    ));
    expected += word;
    browser.press("Shift+Digit1 Control+a Control+c");
    eventually(|| {
        let copied = browser.evaluate("navigator.clipboard.readText()");
        ensure(copied == format!("{expected}!"), || format!("{copied} has been copied"))
    });

    browser.run("await page.setInputFiles('#chooser', { name: 'Grüße.txt', mimeType: '', buffer: Buffer.from('from the page') })");
    browser.wait_for_text("Sent Grüße.txt");
    assert_eq!(guest.run("cat /home/user/Inbox/Gr*.txt"), "from the page");
    browser.save_page("desktop");
    browser.assert_no_errors();
}
