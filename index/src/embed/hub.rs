//! Fetching files from the Hugging Face hub into the cache that its own clients use.
//!
//! The requests are those of the Python client, a HEAD and then a GET, since that is what mirrors
//! are made for. `hf-hub` 0.5 wants the HEAD's headers on a GET, and 1.0 brings all of Xet.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Client, Method, Response, StatusCode, Url, header, redirect::Policy};

use super::{Progress, integrity};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const COMMIT: &str = "x-repo-commit";
const MAX_REDIRECTS: usize = 10;

/// One model's part of the cache.
pub(super) struct Repo {
    name: String,
    folder: PathBuf,
}

/// The hub, or a mirror of it.
pub(super) struct Hub {
    client: Client,
    /// For a mirror on this machine, which may redirect to another.
    unproxied: Client,
    endpoint: Url,
    token: Option<String>,
}

/// What the hub says of a file.
struct Published {
    commit: String,
    bytes: u64,
    /// Known for large files only.
    sha256: Option<String>,
}

/// A folder of the Hugging Face home, unless the variable `name` moves it.
fn cache(name: &str, folder: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = || {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        caches.unwrap_or_else(std::env::temp_dir).join("huggingface")
    };
    variable(name).unwrap_or_else(|| variable("HF_HOME").unwrap_or_else(home).join(folder))
}

/// Where the hub's clients keep what they make of its files.
pub(super) fn assets() -> PathBuf {
    cache("HF_ASSETS_CACHE", "assets").join("toolsift")
}

impl Repo {
    pub fn new(name: &str) -> Self {
        Self::within(&cache("HF_HUB_CACHE", "hub"), name)
    }

    fn within(cache: &Path, name: &str) -> Self {
        Self { name: name.to_owned(), folder: cache.join(format!("models--{}", name.replace('/', "--"))) }
    }

    /// The folder of the revision that was last fetched.
    pub fn snapshot(&self) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(self.folder.join("snapshots").join(commit.trim()))
    }
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        Self::new(
            variable("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co"),
            variable("HF_TOKEN"),
        )
    }

    fn new(endpoint: &str, token: Option<String>) -> Result<Self> {
        super::choose_tls_provider();
        // Sizes and ranges are those of the file itself, so no compressed form is asked for.
        let builder = || {
            Client::builder()
                .redirect(Policy::none())
                .user_agent("toolsift")
                .no_gzip()
                .no_deflate()
                .no_brotli()
        };
        let (client, unproxied) = (builder().build()?, builder().no_proxy().build()?);
        Ok(Self {
            client,
            unproxied,
            endpoint: format!("{}/", endpoint.trim_end_matches('/')).parse()?,
            token,
        })
    }

    /// Fetches nothing if a `required` file is not published. An interrupted download resumes.
    pub async fn fetch(
        &self,
        repo: &Repo,
        required: &[&str],
        optional: &[&str],
        progress: &dyn Progress,
    ) -> Result<()> {
        let url = |file| self.endpoint.join(&format!("{}/resolve/main/{file}", repo.name));
        let mut files = Vec::new();
        for file in optional.iter().chain(required) {
            let head = self.send(Method::HEAD, url(file)?, 0).await?;
            if !(head.status() == StatusCode::NOT_FOUND && optional.contains(file)) {
                files.push((file, Published::read(&head.error_for_status()?)?));
            }
        }
        let Some((_, Published { commit, .. })) = files.last() else { return Ok(()) };
        let snapshot = repo.folder.join("snapshots").join(commit);
        for (file, published) in &files {
            let (url, path) = (url(file)?, snapshot.join(file));
            if !path.exists() {
                progress.start(file, published.bytes);
                self.fetch_file(url, &path, published, progress).await?;
            }
        }
        // Renamed into place, since another process may be reading it.
        let (refs, new) =
            (repo.folder.join("refs"), repo.folder.join(format!("main.{}", std::process::id())));
        fs::create_dir_all(&refs)?;
        fs::write(&new, commit)?;
        Ok(fs::rename(new, refs.join("main"))?)
    }

    async fn fetch_file(
        &self,
        url: Url,
        path: &Path,
        published: &Published,
        progress: &dyn Progress,
    ) -> Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let (partial, lock) =
            (path.with_added_extension("incomplete"), File::create(path.with_added_extension("lock"))?);
        let mut held = 0;
        loop {
            let turn = lock.try_lock();
            // While another process downloads, its progress is this one's.
            let before = std::mem::replace(&mut held, partial.metadata().map_or(0, |file| file.len()));
            progress.advance(held.saturating_sub(before));
            match turn {
                Ok(()) if path.exists() => return Ok(()),
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        if held < published.bytes || !partial.exists() {
            let mut body = self.send(Method::GET, url, held).await?.error_for_status()?;
            let resumes = body.status() == StatusCode::PARTIAL_CONTENT;
            let mut file = if resumes {
                File::options().append(true).create(true).open(&partial)
            } else {
                File::create(&partial)
            }?;
            while let Some(chunk) = body.chunk().await? {
                // A longer file is not the published one, and would be fetched for as long as it is sent.
                if file.metadata()?.len() > published.bytes {
                    break;
                }
                file.write_all(&chunk)?;
                progress.advance(chunk.len() as u64);
            }
            // Otherwise a power cut could leave a file of the right name and size that ends in zeros.
            file.sync_all()?;
        }
        if !published.matches(&partial)? {
            fs::remove_file(&partial)?;
            return Err(format!("{} arrived damaged", path.display()).into());
        }
        fs::rename(partial, path)?;
        published.sha256.iter().for_each(|sum| integrity::record(path, sum));
        Ok(())
    }

    /// Follows redirects, but a HEAD only as far as the hub's own answer: its CDN knows no commits.
    async fn send(&self, method: Method, mut url: Url, from_byte: u64) -> Result<Response> {
        for _ in 0..MAX_REDIRECTS {
            let client = if super::is_loopback(&url) { &self.unproxied } else { &self.client };
            let mut request = client.request(method.clone(), url.clone());
            if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
                request = request.bearer_auth(token);
            }
            if from_byte > 0 {
                request = request.header(header::RANGE, format!("bytes={from_byte}-"));
            }
            let response = request.send().await?;
            let Some(location) = text(&response, "location").filter(|_| response.status().is_redirection())
            else {
                return Ok(response);
            };
            let next = url.join(location)?;
            if method == Method::HEAD && next.origin() != url.origin() && text(&response, COMMIT).is_some() {
                return Ok(response);
            }
            url = next;
        }
        Err("too many redirects".into())
    }
}

impl Published {
    fn read(head: &Response) -> Result<Self> {
        let is_hex = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let either = |linked, plain| text(head, linked).or_else(|| text(head, plain));
        let tag = either("x-linked-etag", "etag").map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        Ok(Self {
            // It names a folder, so it must be nothing else.
            commit: text(head, COMMIT).filter(is_hex).ok_or("the answer names no commit")?.to_owned(),
            bytes: either("x-linked-size", "content-length").ok_or("the answer gives no size")?.parse()?,
            sha256: tag.filter(|tag| integrity::is_sha256(tag)).map(str::to_lowercase),
        })
    }

    fn matches(&self, path: &Path) -> io::Result<bool> {
        let found = integrity::sha256(path)?;
        Ok(path.metadata()?.len() == self.bytes && self.sha256.as_ref().is_none_or(|sum| *sum == found))
    }
}

fn text<'a>(response: &'a Response, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
pub(super) mod tests;
