//! Landlock: which files the process may still open, and that it may reach no other process or port.

use std::path::PathBuf;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, LandlockStatus, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

const WANTED: ABI = ABI::V6;

#[derive(Clone, Copy)]
pub enum Access {
    /// The names in a folder.
    List,
    Read,
    Run,
    Device,
    /// Making, changing and removing plain files.
    Write,
    Remove,
}

impl Access {
    fn rights(self) -> BitFlags<AccessFs> {
        use AccessFs::*;
        match self {
            Self::List => ReadDir.into(),
            Self::Read => ReadFile | ReadDir,
            Self::Run => ReadFile | Execute,
            Self::Device => ReadFile | WriteFile | IoctlDev,
            Self::Write => {
                ReadFile | ReadDir | WriteFile | Truncate | Refer | MakeReg | MakeDir | RemoveFile
            }
            Self::Remove => RemoveFile.into(),
        }
    }
}

/// What the kernel's Landlock does beyond files.
pub struct Landlock {
    pub limits_signals: bool,
}

/// Fails with the gap, if files stay open to the process.
pub fn restrict(files: &[(PathBuf, Access)], may_connect: bool) -> Result<Landlock, String> {
    match apply(files, may_connect) {
        Ok(LandlockStatus::Available { effective_abi, .. }) => {
            Ok(Landlock { limits_signals: effective_abi >= ABI::V6 })
        }
        Ok(_) => {
            Err("files, which needs Landlock (Linux 5.13, with landlock in its lsm= list)".into())
        }
        Err(cause) => Err(format!("files, as Landlock failed: {cause}")),
    }
}

fn apply(files: &[(PathBuf, Access)], may_connect: bool) -> Result<LandlockStatus, RulesetError> {
    let network = if may_connect { AccessNet::BindTcp.into() } else { AccessNet::from_all(WANTED) };
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(WANTED))?
        .handle_access(network)?
        .scope(Scope::from_all(WANTED))?
        .create()?;
    for (path, access) in files {
        rules = rules.add_rules(path_beneath_rules([path], access.rights()))?;
    }
    Ok(rules.restrict_self()?.landlock)
}
