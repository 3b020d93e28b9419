//! Locates PostgreSQL's server programs, which most systems install outside the PATH.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

const MIN_VERSION: u32 = 15;
const NOBODY_ID: u32 = 65_534;

/// Directories with one subdirectory per installed version, each with the prefix of those
/// subdirectories' names.
const INSTALL_ROOTS: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// Returns the directory with the programs of `required_version`. With `None`, for a new cluster,
/// returns the one on the PATH or else the newest.
pub fn find_bin_directory(required_version: Option<u32>) -> io::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut directories = env::split_paths(&path).chain(list_installed_directories());
    let is_suitable =
        |version| required_version.map_or(version >= MIN_VERSION, |required| version == required);
    directories.find(|directory| get_version(directory).is_some_and(is_suitable)).ok_or_else(|| {
        let version = required_version
            .map_or(format!("{MIN_VERSION} or later"), |required| required.to_string());
        io::Error::other(format!(
            "PostgreSQL {version} is not installed; install it, or put its `initdb` on the PATH"
        ))
    })
}

fn list_installed_directories() -> Vec<PathBuf> {
    let mut directories: Vec<_> = (INSTALL_ROOTS.iter())
        .flat_map(|(root, prefix)| {
            let entries = fs::read_dir(root).into_iter().flatten().flatten();
            entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        })
        .map(|entry| entry.path().join("bin"))
        .collect();
    directories.sort_by(|a, b| b.cmp(a));
    directories
}

/// Parses the major version from output such as `initdb (PostgreSQL) 15.4 (Debian 15.4-1)`.
fn get_version(directory: &Path) -> Option<u32> {
    let initdb =
        Some(directory.join("initdb")).filter(|path| path.is_absolute() && path.exists())?;
    let output = Command::new(initdb).arg("--version").output().ok()?;
    let line = String::from_utf8(output.stdout).ok()?;
    line.split_whitespace().nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Returns the user and group IDs of `postgres`, or else of `nobody`.
pub fn get_unprivileged_account() -> (u32, u32) {
    let get_id = |flag| {
        let output = Command::new("id").args([flag, "postgres"]).output().ok()?;
        String::from_utf8(output.stdout).ok()?.trim().parse().ok()
    };
    get_id("-u").zip(get_id("-g")).unwrap_or((NOBODY_ID, NOBODY_ID))
}
