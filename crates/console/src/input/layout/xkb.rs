//! Reading a layout from XKB's data, by trying every key as the guest's own XKB would see it.

use anyhow::{Result, bail};
use kbvm::lookup::LookupTable;
use kbvm::state_machine::{Direction, StateMachine};
use kbvm::xkb::diagnostic::{Diagnostic, DiagnosticKind};
use kbvm::xkb::rmlvo::Group;
use kbvm::xkb::{Context, Keymap};
use kbvm::{Components, Keycode, Keysym, syms};
use virtgpud_ipc::evdev::{KEY_CAPSLOCK, KEY_LAST, KEY_RIGHTALT};

use super::{Layout, LayoutName, Stroke};
use crate::input::keys::is_typing_key;

const RULES: &str = "evdev";
/// Guests with a UTF-8 locale use this table of dead keys, or one that adds to it.
const COMPOSE: &str = "include \"%S/en_US.UTF-8/Compose\"\n";

/// The user's own XKB settings describe the host's keyboard, not the guest's, so they are left out.
fn context() -> Context {
    let mut builder = Context::builder();
    builder.environment_accessor(|name| {
        matches!(name, "XKB_CONFIG_ROOT" | "XLOCALEDIR").then(|| std::env::var(name).ok())?
    });
    builder.build()
}

/// Every layout and variant that XKB lists.
pub fn names() -> Vec<LayoutName> {
    let layouts = context().registry(Vec::new(), RULES).layouts;
    let variants = layouts.iter().flat_map(|layout| {
        let variants = layout.variants.iter().map(|variant| variant.name.clone());
        let variants = [String::new()].into_iter().chain(variants);
        variants.map(|variant| LayoutName { layout: layout.name.clone(), variant })
    });
    // This one is listed as a place for the user's own file.
    variants.filter(|name| name.layout != "custom").collect()
}

/// Also returns the name in XKB's own letter case.
pub fn keymap(wanted: &LayoutName) -> Result<(LayoutName, Keymap)> {
    let known = names();
    let is_wanted = |name: &&LayoutName| {
        name.layout == wanted.layout && name.variant.eq_ignore_ascii_case(&wanted.variant)
    };
    let name = known.iter().find(is_wanted).unwrap_or(wanted);
    let mut faults = Vec::<Diagnostic>::new();
    let group = Group { layout: &name.layout, variant: &name.variant };
    let keymap = context().keymap_from_names(
        &mut faults,
        Some(RULES),
        Some("pc105"),
        Some(&[group]),
        Some(&[]),
    );
    if known.is_empty() || faults.iter().any(|fault| fault.kind() == DiagnosticKind::FileNotFound) {
        bail!("there is no keyboard layout {name}; {}", advice(name, &known));
    }
    Ok((name.clone(), keymap))
}

pub fn load(wanted: &LayoutName) -> Result<Layout> {
    let (name, keymap) = keymap(wanted)?;
    let builder = keymap.to_builder();
    let keyboard =
        Keyboard { machine: builder.build_state_machine(), table: builder.build_lookup_table() };
    let mut layout = Layout::new(name);
    keyboard.offer_strokes(&mut layout);
    if layout.strokes[0].keys().any(|&keysym| is_dead(keysym)) {
        offer_sequences(&mut layout);
    }
    Ok(layout)
}

fn advice(name: &LayoutName, known: &[LayoutName]) -> String {
    let kin = known.iter().filter(|known| known.layout == name.layout);
    let mut choices: Vec<_> = kin.map(LayoutName::to_string).collect();
    if choices.is_empty() {
        choices = known.iter().map(|known| known.layout.clone()).collect();
    }
    choices.sort();
    choices.dedup();
    match choices.is_empty() {
        true => "without XKB's data there are only us, gb and de; install xkb-data".into(),
        false => format!("choose from {}", choices.join(", ")),
    }
}

fn is_dead(keysym: Keysym) -> bool {
    keysym.name().is_some_and(|name| name.starts_with("dead_"))
}

/// The keys of our keyboard, without those that XKB has made up to hold its modifiers.
fn real_keys() -> impl Iterator<Item = u16> {
    (1..=KEY_LAST).filter(|key| !matches!(key, 84 | 195..=199))
}

struct Keyboard {
    machine: StateMachine,
    table: LookupTable,
}

impl Keyboard {
    /// The state after pressing and releasing `tapped`, and then pressing `held`.
    fn state(&self, tapped: Option<u16>, held: &[u16]) -> Components {
        let taps =
            tapped.into_iter().flat_map(|key| [(key, Direction::Down), (key, Direction::Up)]);
        let (mut state, mut events) = (self.machine.create_state(), Vec::new());
        for (key, direction) in taps.chain(held.iter().map(|&key| (key, Direction::Down))) {
            let key = Keycode::from_evdev(key.into());
            self.machine.handle_key(&mut state, &mut events, key, direction);
        }
        let mut components = Components::default();
        for event in events {
            components.apply_event(event);
        }
        components
    }

    fn keysym(&self, state: Components, key: u16) -> Option<Keysym> {
        let lookup = self.table.lookup(state.group, state.mods, Keycode::from_evdev(key.into()));
        let mut keysyms = lookup.into_iter().map(|found| found.keysym());
        keysyms.next().filter(|_| keysyms.next().is_none())
    }

    fn offer_strokes(&self, layout: &mut Layout) {
        let bears = |key, keysym| self.keysym(Components::default(), key) == Some(keysym);
        let [third, fifth] = [syms::ISO_Level3_Shift, syms::ISO_Level5_Shift].map(|keysym| {
            [KEY_RIGHTALT].into_iter().chain(real_keys()).find(|&key| bears(key, keysym))
        });
        layout.has_caps_lock = bears(KEY_CAPSLOCK, syms::Caps_Lock);
        for choice in 0..16 {
            let [caps_lock, shift, has_third, has_fifth] =
                [1, 2, 4, 8].map(|bit| choice & bit != 0);
            let levels = [third.filter(|_| has_third), fifth.filter(|_| has_fifth)];
            let stroke = |key| Stroke { key, shift, levels };
            let chord = stroke(0).chord();
            let modifiers = &chord[..chord.len() - 1];
            let tapped = (caps_lock && layout.has_caps_lock).then_some(KEY_CAPSLOCK);
            let state = self.state(tapped, modifiers);
            // Some layouts lock a level when two modifiers meet.
            if state.mods_locked != self.state(tapped, &[]).mods_locked {
                continue;
            }
            for key in real_keys().filter(|key| !modifiers.contains(key)) {
                // Programs take few characters from such keys as the keypad's brackets.
                let is_text = |keysym: Keysym| keysym.char().is_some() && !keysym.is_keypad();
                if let Some(keysym) = self.keysym(state, key)
                    && (is_typing_key(key) || !is_text(keysym))
                {
                    layout.offer(caps_lock, keysym, stroke(key));
                }
            }
        }
    }
}

fn offer_sequences(layout: &mut Layout) {
    super::builtin::offer_accents(layout);
    let context = context();
    let mut builder = context.compose_table_builder();
    builder.buffer(COMPOSE);
    let Some(table) = builder.build(Vec::new()) else { return };
    let mut rules = table.iter();
    while let Some(rule) = rules.next() {
        let sequence: Vec<_> = rule.steps().iter().map(|step| step.keysym()).collect();
        if let Some(Ok(result)) = rule.string().map(str::parse)
            && sequence.first().is_some_and(|&first| is_dead(first))
        {
            layout.offer_sequence(result, sequence);
        }
    }
}
