//! The user's logins, where `docker login` and `podman login` have left them.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use oci_spec::distribution::Reference;
use virtgpud_base::files::read_text;

use crate::limits::LOGIN_DEADLINE;
use crate::quote::quote;

/// The name under which Docker keeps the login for Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// What a credential helper prints if it has no login for a registry.
const HELPER_HAS_NONE: &str = "credentials not found";

pub enum Login {
    None,
    Found {
        credential: DockerCredential,
        file: PathBuf,
    },
    /// A file or a helper has failed. A public image can be pulled all the same.
    Failed(String),
}

impl Login {
    pub fn credential(&self) -> Option<&DockerCredential> {
        if let Self::Found { credential, .. } = self { Some(credential) } else { None }
    }
}

/// The files that may hold logins. Podman's are asked first, as Podman itself does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoginFiles {
    pub podman: Vec<PathBuf>,
    pub docker: Option<PathBuf>,
}

impl LoginFiles {
    pub fn of_user() -> Self {
        Self::from_environment(|name| env::var_os(name))
    }

    fn from_environment(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let in_home = |name| path("HOME").map(|home| home.join(name));
        let podman = path("REGISTRY_AUTH_FILE").map(|file| vec![file]).unwrap_or_else(|| {
            let folders = [path("XDG_RUNTIME_DIR"), path("XDG_CONFIG_HOME").or(in_home(".config"))];
            folders.iter().flatten().map(|folder| folder.join("containers/auth.json")).collect()
        });
        let docker = path("DOCKER_CONFIG").or(in_home(".docker")).map(|it| it.join("config.json"));
        Self { podman, docker }
    }

    /// Looks for the login to `reference`. That may run a credential helper, which may never end.
    pub fn find(&self, reference: &Reference) -> Login {
        let (sender, receiver) = mpsc::channel();
        let places = self.places(reference);
        let started = thread::Builder::new().spawn(move || drop(sender.send(search(places))));
        let login = started.ok().and_then(|_| receiver.recv_timeout(LOGIN_DEADLINE).ok());
        login.unwrap_or_else(|| Login::Failed("the credential helper does not answer".into()))
    }

    /// Each file and key that the login may be under, the best first.
    fn places(&self, reference: &Reference) -> Vec<(PathBuf, String)> {
        let registry = reference.registry();
        let whole = format!("{registry}/{}", reference.repository());
        let mut places = Vec::new();
        for file in &self.podman {
            // Podman also keeps logins for a single repository or namespace.
            let keys = Path::new(&whole).ancestors().filter_map(Path::to_str);
            places.extend(keys.filter(|key| !key.is_empty()).map(|key| (file.clone(), key.into())));
        }
        if let Some(file) = &self.docker {
            if registry == "docker.io" {
                places.push((file.clone(), DOCKER_HUB_KEY.into()));
            }
            places.push((file.clone(), registry.into()));
        }
        places
    }
}

fn search(places: Vec<(PathBuf, String)>) -> Login {
    let mut outcome = Login::None;
    for (file, key) in places {
        match look_up(&file, &key) {
            Ok(Some(credential)) => return Login::Found { credential, file },
            Ok(None) => {}
            Err(why) => outcome = Login::Failed(format!("{}: {why}", file.display())),
        }
    }
    outcome
}

fn look_up(file: &Path, key: &str) -> Result<Option<DockerCredential>, String> {
    use CredentialRetrievalError::*;
    let text = match read_text(file) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|cause| cause.to_string())?,
    };
    match get_credential_from_reader(text.as_bytes(), key) {
        Ok(credential) => Ok(Some(credential)),
        Err(NoCredentialConfigured) => Ok(None),
        Err(HelperFailure { stdout, .. }) if stdout.contains(HELPER_HAS_NONE) => Ok(None),
        Err(HelperFailure { helper, stderr, .. }) => {
            Err(format!("{helper} has failed: {}", quote(stderr.trim())))
        }
        Err(HelperCommunicationError) => Err("its credential helper cannot be run".into()),
        Err(MalformedHelperResponse) => Err("its credential helper's answer is not valid".into()),
        Err(_) => Err("it is not valid".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(variables: &[(&str, &str)]) -> LoginFiles {
        LoginFiles::from_environment(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
        })
    }

    #[test]
    fn variables_name_the_files() {
        let usual = files(&[("HOME", "/h"), ("XDG_RUNTIME_DIR", "/r"), ("DOCKER_CONFIG", "")]);
        let podman = ["/r/containers/auth.json", "/h/.config/containers/auth.json"];
        assert_eq!(usual.podman, podman.map(PathBuf::from));
        assert_eq!(usual.docker, Some("/h/.docker/config.json".into()));

        let named = files(&[("HOME", "/h"), ("REGISTRY_AUTH_FILE", "/a"), ("DOCKER_CONFIG", "/d")]);
        assert_eq!(named.podman, [PathBuf::from("/a")]);
        assert_eq!(named.docker, Some("/d/config.json".into()));
    }

    #[test]
    fn docker_hub_is_found_under_each_of_its_names() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("logins");
        let docker = LoginFiles { podman: vec![], docker: Some(file.clone()) };
        let podman = LoginFiles { podman: vec![file.clone()], docker: None };
        for (files, key, is_found) in [
            (&docker, DOCKER_HUB_KEY, true),
            (&docker, "docker.io", true),
            (&docker, "registry.example", false),
            (&podman, "docker.io", true),
            (&podman, "docker.io/library", true),
            (&podman, "docker.io/other", false),
        ] {
            std::fs::write(&file, format!(r#"{{"auths":{{"{key}":{{"auth":"YTpi"}}}}}}"#)).unwrap();
            let login = files.find(&"ubuntu:24.04".parse().unwrap());
            assert_eq!(login.credential().is_some(), is_found, "{key}");
        }
    }
}
