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

/// An XKB context without the user's own settings, which describe the host's keyboard and not the
/// guest's.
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

/// Compiles the keymap of a layout. It also returns the layout's name in XKB's own letter case.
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

/// Finds the strokes and the dead keys of a layout.
pub fn load(wanted: &LayoutName) -> Result<Layout> {
    let (name, keymap) = keymap(wanted)?;
    let builder = keymap.to_builder();
    let keyboard =
        Keyboard { machine: builder.build_state_machine(), table: builder.build_lookup_table() };
    let mut layout = Layout::new(name);
    keyboard.add_strokes(&mut layout);
    if layout.strokes[0].keys().any(|&keysym| is_dead(keysym)) {
        add_sequences(&mut layout);
    }
    Ok(layout)
}

/// What to tell a user who has named a layout that does not exist.
fn advice(name: &LayoutName, known: &[LayoutName]) -> String {
    let variants = known.iter().filter(|known| known.layout == name.layout);
    let mut choices: Vec<_> = variants.map(LayoutName::to_string).collect();
    if choices.is_empty() {
        choices = known.iter().map(|known| known.layout.clone()).collect();
    }
    choices.sort();
    choices.dedup();
    if choices.is_empty() {
        return "without XKB's data there are only us, gb and de; install xkb-data".into();
    }
    format!("choose from {}", choices.join(", "))
}

fn is_dead(keysym: Keysym) -> bool {
    keysym.name().is_some_and(|name| name.starts_with("dead_"))
}

/// The keys of our keyboard, without those that XKB has made up to hold its modifiers.
fn real_keys() -> impl Iterator<Item = u16> {
    // XKB calls these `<LVL3>`, and `<MDSW>` to `<HYPR>`.
    let is_made_up = |key: &u16| matches!(key, 84 | 195..=199);
    (1..=KEY_LAST).filter(move |key| !is_made_up(key))
}

/// A simulated keyboard, on which keys can be tried out.
struct Keyboard {
    machine: StateMachine,
    table: LookupTable,
}

impl Keyboard {
    /// The state after pressing and releasing `tapped`, and then pressing `held`.
    fn state(&self, tapped: Option<u16>, held: &[u16]) -> Components {
        let taps =
            tapped.into_iter().flat_map(|key| [(key, Direction::Down), (key, Direction::Up)]);
        let mut state = self.machine.create_state();
        let mut events = Vec::new();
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

    /// The keysym that `key` makes in `state`, if it makes exactly one.
    fn keysym(&self, state: Components, key: u16) -> Option<Keysym> {
        let lookup = self.table.lookup(state.group, state.mods, Keycode::from_evdev(key.into()));
        let mut keysyms = lookup.into_iter().map(|found| found.keysym());
        keysyms.next().filter(|_| keysyms.next().is_none())
    }

    /// Adds to `layout` what each key makes with each combination of modifiers.
    fn add_strokes(&self, layout: &mut Layout) {
        let makes = |key, keysym| self.keysym(Components::default(), key) == Some(keysym);
        let [third, fifth] = [syms::ISO_Level3_Shift, syms::ISO_Level5_Shift].map(|keysym| {
            [KEY_RIGHTALT].into_iter().chain(real_keys()).find(|&key| makes(key, keysym))
        });
        layout.has_caps_lock = makes(KEY_CAPSLOCK, syms::Caps_Lock);
        // Try every combination of the four modifiers.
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
                    layout.add_stroke(caps_lock, keysym, stroke(key));
                }
            }
        }
    }
}

/// Adds to `layout` each sequence of the Compose table that begins with a dead key.
fn add_sequences(layout: &mut Layout) {
    super::builtin::add_accents(layout);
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
            layout.add_sequence(result, sequence);
        }
    }
}
