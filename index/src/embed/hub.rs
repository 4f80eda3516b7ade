//! Downloads files from the Hugging Face hub into the cache that the hub's own clients use.
//!
//! The requests imitate the Python client, a HEAD and then a GET, because mirrors are built for that client.
//! The `hf-hub` crate does not fit: version 0.5 expects the HEAD response's headers on a GET, and version 1.0
//! depends on the whole Xet storage client.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Client, ClientBuilder, Method, Response, StatusCode, Url, header, redirect::Policy};

use super::{DEFAULT_MODEL, DEFAULT_REVISION, Progress, busy, integrity};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const COMMIT: &str = "x-repo-commit";
const MAX_REDIRECTS: usize = 10;

/// A model repository on the hub, and its folder in the local cache.
pub(super) struct Repo {
    name: String,
    /// The commit that must be used, or `None` to use the branch `main`.
    pinned: Option<&'static str>,
    folder: PathBuf,
}

/// A client for the Hugging Face hub, or for a mirror of it.
pub(super) struct Hub<'a> {
    progress: &'a dyn Progress,
    client: Client,
    /// The client for loopback URLs, which bypasses any proxy. Both clients are needed, since a local mirror
    /// may redirect to a remote host.
    unproxied: Client,
    endpoint: Url,
    token: Option<String>,
}

/// The metadata that the hub reports for a file.
struct FileInfo {
    commit: String,
    bytes: u64,
    /// The file's checksum, which the hub reports only for large files.
    sha256: Option<String>,
}

/// Returns the path in the environment variable `name`, or else `folder` inside the Hugging Face home folder.
fn cache(name: &str, folder: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = || {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        caches.unwrap_or_else(std::env::temp_dir).join("huggingface")
    };
    variable(name).unwrap_or_else(|| variable("HF_HOME").unwrap_or_else(home).join(folder))
}

/// Returns toolsift's folder in the Hugging Face assets cache, which is meant for files derived from
/// downloaded models.
pub(super) fn assets_folder() -> PathBuf {
    cache("HF_ASSETS_CACHE", "assets").join("toolsift")
}

impl Repo {
    pub fn new(name: &str) -> Self {
        Self::within(&cache("HF_HUB_CACHE", "hub"), name)
    }

    fn within(cache: &Path, name: &str) -> Self {
        let folder = cache.join(format!("models--{}", name.replace('/', "--")));
        Self { name: name.to_owned(), pinned: (name == DEFAULT_MODEL).then_some(DEFAULT_REVISION), folder }
    }

    /// Returns the folder of the pinned revision, or else of the most recently downloaded revision.
    pub fn snapshot(&self) -> Option<PathBuf> {
        let latest = || fs::read_to_string(self.folder.join("refs/main")).ok();
        let commit = self.pinned.map(str::to_owned).or_else(latest)?;
        Some(self.folder.join("snapshots").join(commit.trim()))
    }
}

impl<'a> Hub<'a> {
    /// Creates a client for the hub at `HF_ENDPOINT`, with the access token in `HF_TOKEN`.
    pub fn from_env(progress: &'a dyn Progress) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self::new(&endpoint, variable("HF_TOKEN"), progress)
    }

    fn new(endpoint: &str, token: Option<String>, progress: &'a dyn Progress) -> Result<Self> {
        toolsift_http::install_tls_provider();
        let builder = || Client::builder().redirect(Policy::none()).user_agent("toolsift");
        // Compression is disabled, so that sizes and byte ranges refer to the file itself.
        let build = |builder: ClientBuilder| builder.no_gzip().no_deflate().no_brotli().build();
        let (client, unproxied) = (build(builder())?, build(builder().no_proxy())?);
        let endpoint = format!("{}/", endpoint.trim_end_matches('/')).parse()?;
        Ok(Self { progress, client, unproxied, endpoint, token })
    }

    /// Downloads the files of `repo` that are not cached yet, resuming any interrupted download. If the hub
    /// lacks a `required` file, fails without downloading anything.
    pub async fn fetch(&self, repo: &Repo, required: &[&str], optional: &[&str]) -> Result<()> {
        let revision = repo.pinned.unwrap_or("main");
        let url = |file| self.endpoint.join(&format!("{}/resolve/{revision}/{file}", repo.name));
        let mut files = Vec::new();
        for file in optional.iter().chain(required) {
            let head = self.send(Method::HEAD, url(file)?, 0).await?;
            if !(head.status() == StatusCode::NOT_FOUND && optional.contains(file)) {
                files.push((file, FileInfo::from_head(&head.error_for_status()?)?));
            }
        }
        let Some((_, FileInfo { commit, .. })) = files.last() else { return Ok(()) };
        if repo.pinned.is_some_and(|pinned| pinned != commit) {
            return Err(format!("the answer is for the revision {commit}, and not for {revision}").into());
        }
        let snapshot = repo.folder.join("snapshots").join(commit);
        for (file, info) in &files {
            let path = snapshot.join(file);
            if !path.exists() {
                self.progress.start(file, info.bytes);
                self.fetch_file(url(file)?, &path, info).await?;
            }
        }
        if repo.pinned.is_some() {
            return Ok(());
        }
        // `refs/main` is replaced by a rename, since another process may be reading it.
        let refs = repo.folder.join("refs");
        let new = repo.folder.join(format!("main.{}", std::process::id()));
        fs::create_dir_all(&refs)?;
        fs::write(&new, commit)?;
        Ok(fs::rename(new, refs.join("main"))?)
    }

    /// Downloads one file to `path` and verifies it. A lock file lets only one process download the file at a
    /// time.
    async fn fetch_file(&self, url: Url, path: &Path, info: &FileInfo) -> Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let partial = path.with_added_extension("incomplete");
        let lock = File::create(path.with_added_extension("lock"))?;
        let mut downloaded = 0;
        loop {
            let locked = lock.try_lock();
            // While another process holds the lock, the growth of its partial file is reported as progress.
            let before = std::mem::replace(&mut downloaded, partial.metadata().map_or(0, |file| file.len()));
            self.progress.advance(downloaded.saturating_sub(before));
            match locked {
                Ok(()) if path.exists() => return Ok(()),
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        if downloaded < info.bytes || !partial.exists() {
            let mut body = self.send(Method::GET, url, downloaded).await?.error_for_status()?;
            let mut file = match body.status() {
                StatusCode::PARTIAL_CONTENT => File::options().append(true).create(true).open(&partial)?,
                _ => File::create(&partial)?,
            };
            while let Some(chunk) = body.chunk().await? {
                // A body longer than the published size is wrong, and could otherwise fill the disk.
                if file.metadata()?.len() > info.bytes {
                    break;
                }
                file.write_all(&chunk)?;
                self.progress.advance(chunk.len() as u64);
            }
            // Without a sync, a power cut could leave a file that has the right name and size but ends in
            // zeros.
            file.sync_all()?;
        }
        if !info.matches(&partial)? {
            fs::remove_file(&partial)?;
            return Err(format!("{} arrived damaged", path.display()).into());
        }
        fs::rename(partial, path)?;
        if let Some(sum) = &info.sha256 {
            integrity::record(path, sum);
        }
        Ok(())
    }

    /// Sends a request, and repeats the request after a pause while the hub is busy.
    async fn send(&self, method: Method, url: Url, from_byte: u64) -> Result<Response> {
        let mut retries = 0;
        loop {
            let response = self.send_once(method.clone(), url.clone(), from_byte).await?;
            let Some(delay) = busy::retry_delay(response.status(), response.headers(), retries) else {
                return Ok(response);
            };
            tokio::time::sleep(delay).await;
            retries += 1;
        }
    }

    /// Sends a request and follows redirects. A HEAD request stops at the hub's own response, because the CDN
    /// that the hub redirects to does not report the commit.
    async fn send_once(&self, method: Method, mut url: Url, from_byte: u64) -> Result<Response> {
        for _ in 0..MAX_REDIRECTS {
            let client = if toolsift_http::is_loopback(&url) { &self.unproxied } else { &self.client };
            let mut request = client.request(method.clone(), url.clone());
            if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
                request = request.bearer_auth(token);
            }
            if from_byte > 0 {
                request = request.header(header::RANGE, format!("bytes={from_byte}-"));
            }
            let response = request.send().await?;
            let location = text(&response, "location").filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            let next = url.join(location)?;
            if method == Method::HEAD && next.origin() != url.origin() && text(&response, COMMIT).is_some() {
                return Ok(response);
            }
            url = next;
        }
        Err("too many redirects".into())
    }
}

impl FileInfo {
    fn from_head(head: &Response) -> Result<Self> {
        let is_hex = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let either = |linked, plain| text(head, linked).or_else(|| text(head, plain));
        let tag = either("x-linked-etag", "etag").map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        Ok(Self {
            // The commit becomes a folder name, so anything but hexadecimal digits could escape the cache.
            commit: text(head, COMMIT).filter(is_hex).ok_or("the answer names no commit")?.to_owned(),
            bytes: either("x-linked-size", "content-length").ok_or("the answer gives no size")?.parse()?,
            sha256: tag.filter(|tag| integrity::is_sha256(tag)).map(str::to_lowercase),
        })
    }

    /// Returns true if the file at `path` has the size and the checksum that the hub reported.
    fn matches(&self, path: &Path) -> io::Result<bool> {
        let found = integrity::sha256(path)?;
        Ok(path.metadata()?.len() == self.bytes && self.sha256.as_ref().is_none_or(|sum| *sum == found))
    }
}

fn text<'a>(response: &'a Response, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

#[cfg(test)]
pub(super) mod tests;
