//! Merging config files into the flags.
//!
//! The options come in layers. From the strongest down, those are the flags, and then for each file
//! from the last to the first, its table `[vm.NAME]` and its keys at the top. The strongest layer that
//! names a key decides it, and also silences that key's rivals in all weaker layers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use clap::parser::ValueSource;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use virtgpud_base::files::read_text;
use virtgpud_base::paths::config_home;
use virtgpud_host::RendererChoice;

use crate::Config;
use crate::check::rivals_of;
use crate::field::Source;
use crate::file::Mistake;

const SYSTEM_FILE: &str = "/etc/virtgpud/config.toml";
/// The user's file, under `XDG_CONFIG_HOME`.
const USER_FILE: &str = "virtgpud/config.toml";
/// These flags say which file to read and which VM this is, or are not settings at all.
const FLAG_ONLY: [&str; 5] = ["config", "no-config", "name", "fd", "print-capabilities"];
/// How alike, from 0 to 1, an unknown key and a real one must be for us to suggest the real one.
const SUGGESTION_SIMILARITY: f64 = 0.8;

impl Config {
    /// The files that `virtgpud serve` reads without `--config`, of those that this user can see.
    /// libvirt runs us as a user who may not look into the home folder that it names.
    pub fn default_files() -> Vec<PathBuf> {
        let user_file = config_home().map(|home| home.join(USER_FILE));
        let files = [Some(SYSTEM_FILE.into()), user_file].into_iter().flatten();
        files.filter(|file| file.exists()).collect()
    }

    /// Fills in from `files` the options that the command line has left open. `self` must have been
    /// parsed from `flags`. A later file wins over an earlier one.
    pub fn add_files(&mut self, files: &[PathBuf], flags: &ArgMatches) -> Result<(), Mistake> {
        let is_given = |id: &&str| flags.value_source(id) != Some(ValueSource::DefaultValue);
        let given = flags.ids().map(|id| id.as_str()).filter(is_given);
        let mut merge = Merge { config: self, decided: BTreeSet::new() };
        merge.close_layer(given.map(|id| id.replace('_', "-")).collect());
        for path in files.iter().rev() {
            let text = read_text(path)
                .map_err(|cause| Mistake(format!("cannot read {}: {cause}", path.display())))?;
            merge.add_file(&File { path, text: &text })?;
        }
        Ok(())
    }
}

/// A config file, for saying where in it a mistake is.
struct File<'a> {
    path: &'a Path,
    text: &'a str,
}

impl File<'_> {
    fn mistake(&self, offset: usize, complaint: &str) -> Mistake {
        Mistake::at(self.path, self.text, offset, complaint)
    }

    fn table<'v, 'i>(&self, value: &'v Spanned<DeValue<'i>>) -> Result<&'v DeTable<'i>, Mistake> {
        let table = value.get_ref().as_table();
        table.ok_or_else(|| self.mistake(value.span().start, "expected a table, such as [vm.NAME]"))
    }
}

/// A config to which layers are being added, the strongest first.
struct Merge<'a> {
    config: &'a mut Config,
    /// The keys that weaker layers can no longer change.
    decided: BTreeSet<String>,
}

impl Merge<'_> {
    fn add_file(&mut self, file: &File) -> Result<(), Mistake> {
        let mut top = DeTable::parse(file.text)
            .map_err(|error| file.mistake(error.span().unwrap_or_default().start, error.message()))?
            .into_inner();
        let own_name = self.config.vm.general.name.clone();
        if let Some(vms) = top.remove("vm") {
            for (name, table) in file.table(&vms)? {
                let name = Some(name.get_ref().as_ref());
                let table = file.table(table)?;
                if name == own_name.as_deref() {
                    self.add_layer(file, table, name)?;
                } else {
                    // The tables of other VMs are checked too, so that a mistake shows at once.
                    let mut other = Merge { config: &mut Config::default(), decided: [].into() };
                    other.add_layer(file, table, name)?;
                }
            }
        }
        self.add_layer(file, &top, own_name.as_deref())
    }

    fn add_layer(
        &mut self,
        file: &File,
        table: &DeTable,
        name: Option<&str>,
    ) -> Result<(), Mistake> {
        // A value that has been overruled must be valid all the same. It is read into this.
        let mut overruled = Config::default();
        let mut taken = Vec::new();
        for (key, value) in table {
            let offset = key.span().start;
            let key: &str = key.get_ref();
            let config = if self.decided.contains(key) {
                &mut overruled
            } else {
                taken.push(key.to_owned());
                &mut *self.config
            };
            set(config, key, value.get_ref(), Source { file: file.path, name })
                .map_err(|complaint| file.mistake(offset, &complaint))?;
        }
        self.close_layer(taken);
        Ok(())
    }

    /// Records that a layer has set `keys`, so that weaker layers can set neither those nor their rivals.
    fn close_layer(&mut self, keys: Vec<String>) {
        let in_use = self.config.keys_in_use();
        for key in keys {
            // `vulkan = false` says nothing against `no-vulkan = true`.
            if in_use.contains(&key) {
                self.decided.extend(rivals_of(&key).map(String::from));
            }
            if key == "renderer" {
                let pointless: &[&str] = match self.config.vm.rendering.renderer {
                    RendererChoice::Auto | RendererChoice::Gpu => &[],
                    RendererChoice::TwoD => &["gpu", "render-node", "virgl", "vulkan"],
                    _ => &["gpu", "render-node"],
                };
                self.decided.extend(pointless.iter().map(|&key| key.into()));
            }
            self.decided.insert(key);
        }
    }
}

fn set(config: &mut Config, key: &str, value: &DeValue, source: Source) -> Result<(), String> {
    if FLAG_ONLY.contains(&key) {
        return Err(format!("`{key}` works only as the flag --{key}"));
    }
    let mut fields = config.fields();
    match fields.iter_mut().find(|(name, _)| name == key) {
        Some((_, field)) => field.read(value, source).map_err(|cause| format!("`{key}`: {cause}")),
        None => Err(unknown_key(key, fields.into_iter().map(|(name, _)| name))),
    }
}

fn unknown_key(key: &str, known: impl Iterator<Item = String>) -> String {
    let tidied = key.to_lowercase().replace('_', "-");
    let scored = known.map(|name| (strsim::jaro(&tidied, &name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((similarity, name)) if similarity > SUGGESTION_SIMILARITY => {
            format!("unknown key `{key}`; did you mean `{name}`?")
        }
        _ => format!("unknown key `{key}`; the keys are the flags of `virtgpud serve --help`"),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    /// Each option, with a value that is not its default.
    const EVERY_FLAG: &str = "--resolution=800x600 --resolution=64x64 --heads=3 --exact-mode --replug \
        --refresh-rate=30 --no-window --dmabuf --renderer=gpu --gpu=g --render-node=n \
        --ignore-render-node --vms-per-gpu=2 --common-features --virgl --vulkan --no-vulkan \
        --max-memory=1048577 --renderer-timeout=1m --keyboard-layout=us(dvorak) --head-layout=sway --type-delay=1500us \
        --vnc=[::1]:5900 --web=unix:w --password-file=p --tls-cert=c --tls-key=k \
        --web-token-file=t --web-origin=https://a.test:8443 --view-only --paste=immediate \
        --clipboard=off --downloads=d --video-encoder=x264 --insecure --name=a --unlisted --control=c --socket-mode=660 \
        --sandbox=off --config=f --socket-path=s --fd=3 --vfio-user=v --state-socket=t --snapshots --vga-class \
        --keyboard-socket=k --tablet-socket=t --mouse-socket=m --pen-socket=p \
        --touchscreen-socket=t --gamepad-socket=g --sound-socket=s \
        --keyboard-vfio-user=K --tablet-vfio-user=T --mouse-vfio-user=M --pen-vfio-user=p --touchscreen-vfio-user=t --gamepad-vfio-user=g \
        --sound-vfio-user=S \
        --qmp=q --qmp-input=i --agent-socket=a --agent-vfio-user=b";

    fn parse(flags: &str) -> (Config, ArgMatches) {
        let command = Config::augment_args(Command::new("")).no_binary_name(true);
        let matches =
            command.mut_args(|it| it.env(None)).get_matches_from(flags.split_whitespace());
        (Config::from_arg_matches(&matches).unwrap(), matches)
    }

    /// The flags that `flags` and the files with these texts come to, with their folder as `DIR`.
    fn merged(flags: &str, texts: &[&str]) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let files: Vec<_> = (0..texts.len()).map(|n| folder.path().join(n.to_string())).collect();
        files.iter().zip(texts).for_each(|(file, text)| std::fs::write(file, text).unwrap());
        let (mut config, matches) = parse(flags);
        config.add_files(&files, &matches).and_then(|()| config.check()).map_err(|it| it.0)?;
        let words = config.to_arguments()[2..].join(" ".as_ref()).into_string().unwrap();
        Ok(words.replace(folder.path().to_str().unwrap(), "DIR"))
    }

    #[test]
    fn a_stronger_layer_wins_over_a_key_and_its_rivals() {
        for (flags, texts, expected) in [
            ("--heads=3", &["heads = 2"][..], "--heads=3"),
            ("--heads=1", &["heads = 2"], ""),
            ("", &["heads = 2\nreplug = true", "heads = 4"], "--heads=4 --replug"),
            ("--no-vulkan", &["vulkan = true"], "--no-vulkan"),
            ("", &["vulkan = true", "no-vulkan = true"], "--no-vulkan"),
            ("", &["no-vulkan = true", "vulkan = false"], "--no-vulkan"),
            ("--name=a", &["replug = true\nvm.a.replug = false"], "--name=a"),
            ("--name=a", &["vm.a.heads = 2", "heads = 3"], "--heads=3 --name=a"),
            ("--name=a", &["vulkan = true\nvm.a.no-vulkan = true"], "--no-vulkan --name=a"),
            ("--name=b", &["vulkan = true\nvm.a.no-vulkan = true"], "--vulkan --name=b"),
            (
                "--name=a",
                &["socket-path = '{name}'\nvm.a.vfio-user = '{name}.pci'"],
                "--name=a --vfio-user=DIR/a.pci",
            ),
            (
                "--name=a",
                &["gpu = 'x'\nvulkan = true\nvm.a.renderer = '2d'"],
                "--renderer=2d --name=a",
            ),
            ("--qmp-input=q", &["keyboard-socket = 'k'\nqmp = 'm'"], "--qmp-input=q"),
        ] {
            assert_eq!(merged(flags, texts).as_deref(), Ok(expected), "{flags} {texts:?}");
        }
    }

    #[test]
    fn rivals_in_one_layer_and_bad_overruled_values_are_mistakes() {
        let rivals = merged("", &["vulkan = true\nno-vulkan = true"]).unwrap_err();
        assert_eq!(rivals, "--vulkan cannot be used with --no-vulkan");
        assert!(merged("--heads=2", &["heads = 99"]).unwrap_err().contains("from 1 to 16"));
    }

    #[test]
    fn only_the_type_of_a_key_makes_it_a_path() {
        let text = "gpu = 'a'\nrender-node = '/b'\nvnc = 'unix:c'\nweb = ':8081'\ncontrol = 'd'";
        let flags = merged("--gpu=unix:e", &[text]).unwrap();
        assert_eq!(flags, "--gpu=unix:e --vnc=unix:DIR/c --web=127.0.0.1:8081 --control=DIR/d");
    }

    #[test]
    fn every_key_means_what_its_flag_does() {
        let source = Source { file: Path::new("vm.toml"), name: None };
        for flag in EVERY_FLAG.split(' ') {
            let (key, value) = match flag[2..].split_once('=') {
                Some((key, text)) => (key, DeValue::String(text.into())),
                None => (&flag[2..], DeValue::Boolean(true)),
            };
            let mut config = Config::default();
            match set(&mut config, key, &value, source) {
                Ok(()) => assert_eq!(config.to_arguments(), parse(flag).0.to_arguments()),
                Err(complaint) => assert!(FLAG_ONLY.contains(&key), "{complaint}"),
            }
        }
    }

    #[test]
    fn every_option_survives_the_way_to_a_backend() {
        let (mut config, _) = parse(EVERY_FLAG);
        assert_eq!(config.keys_in_use().len(), config.fields().len(), "this test lacks an option");
        let expected = EVERY_FLAG.replace("--config=f ", "").replace("1500us", "1ms 500us");
        assert_eq!(config.to_arguments()[2..].join(" ".as_ref()), *expected);
    }
}
