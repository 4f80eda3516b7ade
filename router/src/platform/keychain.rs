//! The system's keychain: the Secret Service on Linux, the login keychain on macOS, and Windows' Credential Manager.

use std::{
    collections::HashMap,
    io::IsTerminal,
    path::PathBuf,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use keyring::{Entry, Error};

use crate::base::{files, limits};

const SERVICE: &str = "toolsift";
/// How long a read waits for a locked keychain. Some hosts give a server only ten seconds to start.
const UNATTENDED_WAIT: Duration = Duration::from_secs(5);
const WAIT_AT_TERMINAL: Duration = Duration::from_secs(120);
const LOCKED: &str = "the keychain does not answer; unlock it";

/// The reads that were given up on, and that the keychain has yet to answer.
static ABANDONED_READS: AtomicUsize = AtomicUsize::new(0);

/// Fails, with the reason, where there is no keychain.
pub fn check() -> Result<()> {
    Entry::store_status().as_ref().map_err(|error| anyhow!("there is no keychain here ({error})"))?;
    Ok(())
}

fn is_allowed_in_name(c: char) -> bool {
    c.is_alphanumeric() || "._-/".contains(c)
}

/// A valid name that is like `wanted`, with room for a number after it.
pub fn nearest_name(wanted: &str) -> String {
    let chars = wanted.chars().map(|c| if is_allowed_in_name(c) { c } else { '_' });
    chars.take(limits::KEY_NAME_CHARS - 8).collect()
}

pub fn check_name(name: &str) -> Result<()> {
    let most = limits::KEY_NAME_CHARS;
    let is_valid = (1..=most).contains(&name.chars().count()) && name.chars().all(is_allowed_in_name);
    ensure!(is_valid, "a key's name has 1 to {most} letters, digits, and any of . _ - /");
    Ok(())
}

fn entry(name: &str) -> Result<Entry> {
    check_name(name)?;
    check()?;
    Ok(Entry::new(SERVICE, name)?)
}

/// None if there is no such key. A locked keychain asks its user, who may not be there, so the wait is limited.
pub fn get(name: &str) -> Result<Option<String>> {
    ensure!(ABANDONED_READS.load(Ordering::SeqCst) == 0, LOCKED);
    let (sender, receiver) = mpsc::sync_channel(0);
    let name = name.to_owned();
    std::thread::Builder::new().spawn(move || {
        let Err(mpsc::SendError(late)) = sender.send(get_blocking(&name)) else { return };
        ABANDONED_READS.fetch_sub(1, Ordering::SeqCst);
        // The keychain has been unlocked, so the configs that lacked this key can now load it.
        if late.is_ok() {
            let _ = announce_change();
        }
    })?;
    let wait = if std::io::stdin().is_terminal() { WAIT_AT_TERMINAL } else { UNATTENDED_WAIT };
    match receiver.recv_timeout(wait) {
        Ok(outcome) => outcome,
        Err(mpsc::RecvTimeoutError::Disconnected) => bail!("the keychain's library failed"),
        Err(mpsc::RecvTimeoutError::Timeout) => {
            ABANDONED_READS.fetch_add(1, Ordering::SeqCst);
            bail!(LOCKED)
        }
    }
}

fn get_blocking(name: &str) -> Result<Option<String>> {
    match entry(name)?.get_password() {
        Ok(value) => Ok(Some(value)),
        Err(Error::NoEntry) => Ok(None),
        Err(error) => bail!("cannot read {name} from the keychain: {error}"),
    }
}

pub fn set(name: &str, value: &str) -> Result<()> {
    entry(name)?
        .set_password(value)
        .map_err(|error| anyhow!("cannot store {name} in the keychain: {error}"))?;
    announce_change()
}

/// False if there was no such key.
pub fn remove(name: &str) -> Result<bool> {
    match entry(name)?.delete_credential() {
        Ok(()) => announce_change().map(|()| true),
        Err(Error::NoEntry) => Ok(false),
        Err(error) => bail!("cannot remove {name} from the keychain: {error}"),
    }
}

/// The names of toolsift's keys, sorted.
pub fn names() -> Result<Vec<String>> {
    check()?;
    // Each system has its own terms for a search.
    let term = if cfg!(windows) { "pattern" } else { "service" };
    let entries = keyring_core::Entry::search(&HashMap::from([(term, SERVICE)]));
    let entries = entries.context("cannot search the keychain")?;
    let specifiers = entries.iter().filter_map(keyring_core::Entry::get_specifiers);
    let mut names: Vec<_> =
        specifiers.filter(|(service, _)| service == SERVICE).map(|(_, name)| name).collect();
    names.sort();
    Ok(names)
}

/// A file that changes whenever a key does. Running processes watch it as they watch their config.
pub fn change_marker() -> PathBuf {
    super::data_folder().join("keychain-changed")
}

fn announce_change() -> Result<()> {
    files::replace(&change_marker(), uuid::Uuid::new_v4().to_string())
}
