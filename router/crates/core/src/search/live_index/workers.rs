//! Embeds batches of texts on several low-priority threads, so that embedding does not slow down tool calls.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use toolsift_index::embed::{Embedder, Error};
use toolsift_platform::Priority;

const MAX_THREADS: usize = 4;
/// How long a batch may take on idle-priority threads, which get almost no CPU on a busy machine. After that,
/// the batch is embedded again at a higher priority.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1_500);
/// How long idle-priority threads are avoided after they have failed to finish a batch in time.
const IDLE_COOLDOWN: Duration = Duration::from_secs(30);

/// For each text of a batch, the text's vector or the reason why the embedding model refused the text.
type BatchResults = Result<Vec<Result<Vec<f32>, Error>>>;

/// How much CPU the embedding of a batch of texts may take.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// A search or a command may be waiting for the vectors, so the threads do not run at idle priority.
    Awaited,
    /// Nothing is waiting for the vectors, so the threads run at idle priority.
    Background,
    /// Tool calls are running, so the threads run at idle priority and leave one core free. A call's thread
    /// that wakes on an occupied core can wait a whole scheduler tick, even behind an idle-priority thread.
    BesideCalls,
}

/// Runs an embedding model on short-lived worker threads.
#[derive(Default)]
pub struct Workers {
    /// The last time that idle-priority threads failed to finish a batch in time.
    starved_at: Mutex<Option<Instant>>,
}

impl Workers {
    /// Embeds `texts` on several threads, and blocks until they are done. Idle-priority threads are used only
    /// while they get enough CPU to make progress.
    pub fn embed(&self, pace: Pace, embedder: &Arc<dyn Embedder>, texts: &[&str]) -> BatchResults {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores - usize::from(pace == Pace::BesideCalls)).clamp(1, MAX_THREADS);
        // Only the built-in engine runs at idle priority. A starved thread would hold ONNX Runtime's lock and
        // block searches, and a remote endpoint must not get the same batch twice.
        let may_idle = pace != Pace::Awaited && embedder.id().starts_with("built-in");
        if may_idle && self.starved_at.lock().is_none_or(|time| time.elapsed() > IDLE_COOLDOWN) {
            let (sender, receiver) = mpsc::channel();
            let embedder = embedder.clone();
            let texts: Vec<_> = texts.iter().map(ToString::to_string).collect();
            thread::spawn(move || {
                let texts: Vec<_> = texts.iter().map(String::as_str).collect();
                sender.send(embed_chunks(Priority::Idle, threads, &*embedder, &texts))
            });
            if let Ok(results) = receiver.recv_timeout(IDLE_TIMEOUT) {
                return results;
            }
            *self.starved_at.lock() = Some(Instant::now());
        }
        embed_chunks(Priority::Low, threads, &**embedder, texts)
    }
}

/// Splits `texts` into one chunk for each of `threads` threads, and embeds the chunks in parallel.
fn embed_chunks(priority: Priority, threads: usize, embedder: &dyn Embedder, texts: &[&str]) -> BatchResults {
    let embed = move |chunk| {
        toolsift_platform::lower_thread_priority(priority);
        embedder.embed_each(chunk)
    };
    // Every thread is joined before any error is returned, because `scope` panics if an unjoined thread
    // panicked.
    let joined: Vec<_> = thread::scope(|scope| {
        let workers = balanced_chunks(texts, threads).map(|chunk| scope.spawn(move || embed(chunk)));
        Vec::from_iter(workers).into_iter().map(|worker| worker.join()).collect()
    });
    let mut results = Vec::new();
    for chunk in joined {
        results.extend(chunk.map_err(|_| anyhow!("the model crashed"))??);
    }
    Ok(results)
}

/// Splits `texts` into at most `count` consecutive chunks that take about equally long to embed. Chunks of
/// equal size would not do, because the texts' lengths differ by a factor of a hundred.
fn balanced_chunks<'a>(texts: &'a [&'a str], count: usize) -> impl Iterator<Item = &'a [&'a str]> {
    // An embedding model adds a few tokens to each text, and ignores everything after about 1,000 bytes.
    let cost = |text: &str| 10 + text.len().min(1_000);
    let total: usize = texts.iter().map(|text| cost(text)).sum();
    let mut done = 0;
    texts.split_inclusive(move |text| {
        let before = done;
        done += cost(text);
        before * count / total < done * count / total
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// An embedder whose first call blocks while the test holds `gate`, like a thread that gets no CPU time.
    #[derive(Default)]
    struct Stuck {
        gate: Mutex<()>,
        calls: AtomicUsize,
    }

    impl Embedder for Stuck {
        fn id(&self) -> &str {
            "built-in stuck"
        }

        fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
            if self.calls.fetch_add(1, Ordering::SeqCst) == 0 {
                drop(self.gate.lock());
            }
            Ok(texts.iter().map(|text| vec![text.len() as f32]).collect())
        }
    }

    #[test]
    fn a_batch_that_idle_threads_do_not_finish_is_embedded_at_a_higher_priority() {
        let stuck = Arc::new(Stuck::default());
        let _closed_gate = stuck.gate.lock();
        let embedder: Arc<dyn Embedder> = stuck.clone();
        let workers = Workers::default();
        let texts = ["a", "a much longer text than the others", "abc", "", "ab"];
        let outcomes = workers.embed(Pace::Background, &embedder, &texts).unwrap();
        let lengths: Vec<_> = outcomes.into_iter().map(|vector| vector.unwrap()[0] as usize).collect();
        assert_eq!(lengths, texts.map(str::len));
        assert!(workers.starved_at.lock().is_some());
    }
}
