//! Landlock: which files the process may still open, and that it may reach no other process or port.

use std::path::PathBuf;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, LandlockStatus, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

const WANTED: ABI = ABI::V6;
/// What each version of Landlock adds that we rely on.
const VERSIONS: [(ABI, &str); 2] = [
    (ABI::V1, "files, which needs Landlock (Linux 5.13, with landlock in its lsm= list)"),
    (ABI::V6, "the signals of Venus's render server, which needs Linux 6.12"),
];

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

/// Returns what the kernel leaves open.
pub fn restrict(files: &[(PathBuf, Access)], may_connect: bool) -> Vec<String> {
    let version = match apply(files, may_connect) {
        Ok(LandlockStatus::Available { effective_abi, .. }) => effective_abi,
        Ok(_) => ABI::Unsupported,
        Err(cause) => return vec![format!("files, as Landlock failed: {cause}")],
    };
    VERSIONS
        .iter()
        .filter(|(needed, _)| version < *needed)
        .map(|(_, gap)| (*gap).to_owned())
        .collect()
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
