//! The server's settings, from its flags, its environment and `annals.toml`, in that order of precedence.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::Deserialize;
use toml::Value;

const DEFAULT_FILE: &str = "annals.toml";

/// What an operator has set. Anything left out has a default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The data folder.
    pub data: Option<PathBuf>,
    /// The address to listen on.
    pub listen: Option<String>,
    /// Keep events in memory only.
    pub memory: Option<bool>,
    /// Memory for the store's caches, in MiB.
    pub cache: Option<u32>,
}

/// Why the settings cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum SettingsError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is not valid: {}", path.display(), cause.to_string().trim_end())]
    Malformed { path: PathBuf, cause: Box<toml::de::Error> },
    #[error("{} uses ${{{name}}}, which is not set; set that environment variable", path.display())]
    Unset { path: PathBuf, name: String },
    #[error("both a data folder and `memory` are set; keep the one that you mean")]
    DataAndMemory,
}

impl Settings {
    /// Fills what is not set here from `file`, or from `annals.toml` if there is one.
    pub fn or_file(self, file: Option<&Path>) -> Result<Self, SettingsError> {
        let default = Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists());
        let saved = file.or(default).map(Self::read).transpose()?.unwrap_or_default();
        // Where events go is one choice, so naming a folder here also overrules `memory` in the file.
        let (data, memory) = match (self.data, self.memory) {
            (None, None) => (saved.data, saved.memory),
            (None, Some(false)) => (saved.data, None),
            given => given,
        };
        if data.is_some() && memory == Some(true) {
            return Err(SettingsError::DataAndMemory);
        }
        Ok(Self { data, memory, listen: self.listen.or(saved.listen), cache: self.cache.or(saved.cache) })
    }

    /// The data folder, or none if events stay in memory.
    pub fn folder(&self) -> Option<&Path> {
        (self.memory != Some(true)).then(|| self.data.as_deref().unwrap_or(Path::new("annals-data")))
    }

    /// The address to listen on.
    pub fn address(&self) -> &str {
        self.listen.as_deref().unwrap_or("127.0.0.1:2113")
    }

    fn read(path: &Path) -> Result<Self, SettingsError> {
        let malformed = |cause| SettingsError::Malformed { path: path.to_owned(), cause: Box::new(cause) };
        let text = fs::read_to_string(path)
            .map_err(|cause| SettingsError::Unreadable { path: path.to_owned(), cause })?;
        let mut table: toml::Table = toml::from_str(&text).map_err(malformed)?;
        // After parsing, so that a variable's value is only ever text.
        for (_, value) in table.iter_mut() {
            if let Value::String(text) = value {
                *text = expand(text).map_err(|name| SettingsError::Unset { path: path.to_owned(), name })?;
            }
        }
        let settings: Self = table.try_into().map_err(malformed)?;
        let beside = path.parent().unwrap_or(Path::new(""));
        Ok(Self { data: settings.data.map(|data| beside.join(data)), ..settings })
    }
}

/// Replaces each `${NAME}`. The error is a name that is not set.
fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded += before;
        expanded += &env::var(name).map_err(|_| name)?;
        text = after;
    }
    Ok(expanded + text)
}
