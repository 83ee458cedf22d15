//! How one field of the config is read from TOML, and written as flags. Its type decides both.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use log::warn;
use toml::de::DeValue;
use virtgpud_host::RendererChoice;
use virtgpud_ipc::console::{ClipboardPolicy, LayoutName, Paste};
use virtgpud_ipc::encoder::EncoderChoice;
use virtgpud_net::{Address, Origin, SocketMode};
use virtgpud_screen::{HeadLayout, Size};

use crate::file::path_in;
use crate::values::{self, ByteSize, RendererTimeout, TypingDelay, UpTo};

/// In a value, this stands for the VM's name.
const NAME_PLACEHOLDER: &str = "{name}";

/// Where a value is written.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub file: &'a Path,
    /// The name of the VM that the value is for.
    pub name: Option<&'a str>,
}

/// A field of the config: a switch, a value, an optional value, or a list.
pub trait Field {
    /// Replaces the field with what a config file says.
    fn read(&mut self, value: &DeValue, source: Source) -> Result<(), String>;

    /// The flags that give the field its present value. A switch that is off, an absent value and an
    /// empty list have none.
    fn to_flags(&self, key: &str) -> Vec<OsString>;
}

/// A field with its key, such as `max-memory`.
pub type NamedField<'a> = (String, &'a mut dyn Field);

/// Gives a struct the method `fields`. It does not compile if a field is left out.
macro_rules! fields {
    ($options:ident: $($field:ident),*) => {
        impl $options {
            fn fields(&mut self) -> Vec<NamedField<'_>> {
                let Self { $($field),* } = self;
                vec![$((stringify!($field).replace('_', "-"), $field as _)),*]
            }
        }
    };
}
pub(crate) use fields;

impl Field for bool {
    fn read(&mut self, value: &DeValue, _: Source) -> Result<(), String> {
        *self = value.as_bool().ok_or("expected true or false, without quotes")?;
        Ok(())
    }

    fn to_flags(&self, key: &str) -> Vec<OsString> {
        if *self { vec![format!("--{key}").into()] } else { Vec::new() }
    }
}

impl<T: Value> Field for T {
    fn read(&mut self, value: &DeValue, source: Source) -> Result<(), String> {
        *self = read_value(value, source)?;
        Ok(())
    }

    fn to_flags(&self, key: &str) -> Vec<OsString> {
        vec![flag(key, self)]
    }
}

impl<T: Value> Field for Option<T> {
    fn read(&mut self, value: &DeValue, source: Source) -> Result<(), String> {
        *self = Some(read_value(value, source)?);
        Ok(())
    }

    fn to_flags(&self, key: &str) -> Vec<OsString> {
        self.iter().map(|value| flag(key, value)).collect()
    }
}

impl<T: Value> Field for Vec<T> {
    fn read(&mut self, value: &DeValue, source: Source) -> Result<(), String> {
        let items = match value {
            DeValue::Array(items) => items.iter().map(|item| item.get_ref()).collect(),
            single => vec![single],
        };
        *self = items.into_iter().map(|item| read_value(item, source)).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn to_flags(&self, key: &str) -> Vec<OsString> {
        self.iter().map(|value| flag(key, value)).collect()
    }
}

fn flag(key: &str, value: &impl Value) -> OsString {
    let mut flag = OsString::from(format!("--{key}="));
    flag.push(value.to_text());
    flag
}

fn read_value<T: Value>(value: &DeValue, source: Source) -> Result<T, String> {
    let written = match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_err(|error| error.to_string())?
            .to_string(),
        other => {
            return Err(format!("expected text or a whole number, and found {}", other.type_str()));
        }
    };
    let text = match source.name {
        Some(name) => written.replace(NAME_PLACEHOLDER, name),
        None if written.contains(NAME_PLACEHOLDER) => {
            return Err(format!("this VM has no name to put for {NAME_PLACEHOLDER}; pass --name"));
        }
        None => written.clone(),
    };
    T::from_file(&text, source.file).map_err(|reason| format!("`{written}` is not valid: {reason}"))
}

/// A single value of an option.
pub trait Value: Sized {
    /// Parses `text`, which is written in the config file `file`.
    fn from_file(text: &str, file: &Path) -> Result<Self, String>;

    /// The text from which the option's flag gets this value.
    fn to_text(&self) -> OsString;
}

/// Implements [`Value`] with `FromStr` and `Display`.
macro_rules! plain_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn from_file(text: &str, _: &Path) -> Result<Self, String> {
                text.parse::<Self>().map_err(|reason| reason.to_string())
            }

            fn to_text(&self) -> OsString {
                self.to_string().into()
            }
        }
    )*};
}

plain_values!(String, i32, Size, ByteSize, RendererTimeout, LayoutName, HeadLayout);

/// Implements [`Value`] for enums whose variants are the choices of a flag.
macro_rules! choices {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn from_file(text: &str, _: &Path) -> Result<Self, String> {
                values::choice(text)
            }

            fn to_text(&self) -> OsString {
                self.to_possible_value().unwrap_or_default().get_name().into()
            }
        }
    )*};
}

choices!(RendererChoice, SocketMode, virtgpud_sandbox::Mode, Paste, ClipboardPolicy, EncoderChoice);

impl<const MAX: u32> Value for UpTo<MAX> {
    fn from_file(text: &str, _: &Path) -> Result<Self, String> {
        text.parse()
    }

    fn to_text(&self) -> OsString {
        self.to_string().into()
    }
}

impl Value for Origin {
    fn from_file(text: &str, _: &Path) -> Result<Self, String> {
        text.parse()
    }

    fn to_text(&self) -> OsString {
        self.text.clone().into()
    }
}

impl Value for PathBuf {
    fn from_file(text: &str, file: &Path) -> Result<Self, String> {
        if text.is_empty() {
            return Err("expected a path".into());
        }
        Ok(path_in(file, text.as_ref()))
    }

    fn to_text(&self) -> OsString {
        self.into()
    }
}

impl Value for Address {
    fn from_file(text: &str, file: &Path) -> Result<Self, String> {
        Ok(match text.parse()? {
            Self::Unix(path) => Self::Unix(path_in(file, &path)),
            tcp => tcp,
        })
    }

    fn to_text(&self) -> OsString {
        self.to_string().into()
    }
}

impl Value for TypingDelay {
    /// The flag refuses a bare number. In a config file of format 1, that is seconds.
    fn from_file(text: &str, _: &Path) -> Result<Self, String> {
        if let Ok(seconds @ 1.0..) = text.trim().parse::<f64>() {
            warn!("type-delay is {seconds} seconds for each character; did you mean {seconds}ms?");
        }
        values::duration(text).map(Self)
    }

    fn to_text(&self) -> OsString {
        self.to_string().into()
    }
}
