//! Stores keys in the system's keychain: the Secret Service on Linux, the login keychain on macOS, or the
//! Credential Manager on Windows.

use std::{
    collections::{BTreeMap, HashMap},
    io::IsTerminal,
    path::PathBuf,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use keyring::{Entry, Error};
use parking_lot::Mutex;
use toolsift_util::{files, limits};

const SERVICE: &str = "toolsift";
/// How long a read waits for a locked keychain when there is no terminal. Some hosts give a server only ten
/// seconds to start.
const UNATTENDED_WAIT: Duration = Duration::from_secs(5);
const WAIT_AT_TERMINAL: Duration = Duration::from_secs(120);
const LOCKED: &str = "the keychain is locked; unlock it, and try again";

/// The number of keychain reads that have timed out and are still blocked.
static ABANDONED_READS: AtomicUsize = AtomicUsize::new(0);

/// How often a reload of the config has been requested, because a key that could not be read may be
/// available now.
static RETRY_REQUESTS: AtomicUsize = AtomicUsize::new(0);
/// The keys that this process has read. They are reused while the keychain is locked, so that a config reload
/// stops no server.
static KNOWN_KEYS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Returns an error if this system has no keychain.
pub fn check() -> Result<()> {
    match Entry::store_status() {
        Ok(()) => Ok(()),
        Err(_) if cfg!(target_os = "linux") => bail!("there is no keychain here (no Secret Service answers)"),
        Err(error) => bail!("there is no keychain here ({error})"),
    }
}

fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::NoStorageAccess(_) => anyhow!(LOCKED),
        other => anyhow!("the keychain failed: {other}"),
    }
}

fn is_allowed_in_name(c: char) -> bool {
    c.is_alphanumeric() || "._-/".contains(c)
}

/// Converts `wanted` into a valid key name that is short enough for a numeric suffix to be added.
pub fn nearest_name(wanted: &str) -> String {
    let chars = wanted.chars().map(|c| if is_allowed_in_name(c) { c } else { '_' });
    chars.take(limits::KEY_NAME_CHARS - 8).collect()
}

pub fn check_name(name: &str) -> Result<()> {
    let max = limits::KEY_NAME_CHARS;
    let is_valid = (1..=max).contains(&name.chars().count()) && name.chars().all(is_allowed_in_name);
    ensure!(is_valid, "a key's name has 1 to {max} letters, digits, and any of . _ - /");
    Ok(())
}

fn entry(name: &str) -> Result<Entry> {
    check_name(name)?;
    check()?;
    Ok(Entry::new(SERVICE, name)?)
}

/// Returns the key called `name`, or `None` if there is no such key. If the keychain fails, returns the value
/// that this process last read.
pub fn get(name: &str) -> Result<Option<String>> {
    let outcome = get_with_timeout(name);
    let mut known = KNOWN_KEYS.lock();
    match &outcome {
        Ok(Some(value)) => drop(known.insert(name.to_owned(), value.clone())),
        Ok(None) => drop(known.remove(name)),
        Err(_) if known.contains_key(name) => return Ok(known.get(name).cloned()),
        Err(_) => {}
    }
    outcome
}

/// Reads a key on another thread, with a timeout. A locked keychain prompts the user, who may be away.
fn get_with_timeout(name: &str) -> Result<Option<String>> {
    ensure!(ABANDONED_READS.load(Ordering::SeqCst) == 0, LOCKED);
    let (sender, receiver) = mpsc::sync_channel(0);
    let name = name.to_owned();
    std::thread::Builder::new().spawn(move || {
        let Err(mpsc::SendError(late)) = sender.send(get_blocking(&name)) else { return };
        ABANDONED_READS.fetch_sub(1, Ordering::SeqCst);
        // A late success means that the keychain was unlocked, so a config that lacked this key can now load
        // it.
        if late.is_ok() {
            request_retry();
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
        Err(error) => Err(explain(error)),
    }
}

pub fn set(name: &str, value: &str) -> Result<()> {
    entry(name)?.set_password(value).map_err(explain)?;
    announce_change()
}

/// Deletes the key called `name`. Returns false if there was no such key.
pub fn remove(name: &str) -> Result<bool> {
    match entry(name)?.delete_credential() {
        Ok(()) => announce_change().map(|()| true),
        Err(Error::NoEntry) => Ok(false),
        Err(error) => Err(explain(error)),
    }
}

/// Returns the sorted names of toolsift's keys.
pub fn names() -> Result<Vec<String>> {
    check()?;
    // Windows names the search attribute differently from the other systems.
    let term = if cfg!(windows) { "pattern" } else { "service" };
    let entries = keyring_core::Entry::search(&HashMap::from([(term, SERVICE)])).map_err(explain)?;
    let specifiers = entries.iter().filter_map(keyring_core::Entry::get_specifiers);
    let mut names: Vec<_> =
        specifiers.filter(|(service, _)| service == SERVICE).map(|(_, name)| name).collect();
    names.sort();
    Ok(names)
}

/// Requests a config reload, to retry a key that could not be read. A locked keychain shows a dialog at each
/// read, so the retry happens when a key is needed and not on a timer.
pub fn request_retry() {
    RETRY_REQUESTS.fetch_add(1, Ordering::SeqCst);
}

/// Returns how often [`request_retry`] has been called in this process.
pub fn retry_requests() -> usize {
    RETRY_REQUESTS.load(Ordering::SeqCst)
}

/// Returns the path of a file that is rewritten whenever toolsift changes a key. Running processes watch the
/// file and reload their config.
pub(crate) fn change_marker() -> PathBuf {
    super::data_folder().join("keychain-changed")
}

fn announce_change() -> Result<()> {
    files::replace(&change_marker(), uuid::Uuid::new_v4().to_string())
}
