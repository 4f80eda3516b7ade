//! Embedding many texts on threads that give way to calls.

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
/// Idle threads all but stop on a busy machine. If they take longer than this, others do their work.
const PATIENCE: Duration = Duration::from_millis(1_500);
/// And for this long, all further work.
const BUSY_TIME: Duration = Duration::from_secs(30);

/// For each text, its vector or why the model refuses it.
type Outcomes = Result<Vec<Result<Vec<f32>, Error>>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Someone may be waiting for the vectors.
    Awaited,
    /// At idle priority.
    Background,
    /// The same, with a core left free. A thread that wakes on a busy one may wait a whole tick, even behind an idle one.
    BesideCalls,
}

#[derive(Default)]
pub struct Workers {
    /// When idle threads last got too little time.
    starved: Mutex<Option<Instant>>,
}

impl Workers {
    /// Blocks. Idle threads are used only as long as they get on.
    pub fn embed(&self, pace: Pace, embedder: &Arc<dyn Embedder>, texts: &[&str]) -> Outcomes {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores - usize::from(pace == Pace::BesideCalls)).clamp(1, MAX_THREADS);
        // An idle thread would hold ONNX Runtime's lock against searches, and an endpoint must not be asked twice.
        let may_idle = pace != Pace::Awaited && embedder.id().starts_with("built-in");
        if may_idle && self.starved.lock().is_none_or(|at| at.elapsed() > BUSY_TIME) {
            let (done, outcomes) = mpsc::channel();
            let (embedder, texts) = (embedder.clone(), Vec::from_iter(texts.iter().map(ToString::to_string)));
            thread::spawn(move || {
                done.send(in_shares(
                    Priority::Idle,
                    threads,
                    &*embedder,
                    &Vec::from_iter(texts.iter().map(String::as_str)),
                ))
            });
            if let Ok(outcomes) = outcomes.recv_timeout(PATIENCE) {
                return outcomes;
            }
            *self.starved.lock() = Some(Instant::now());
        }
        in_shares(Priority::Low, threads, &**embedder, texts)
    }
}

fn in_shares(priority: Priority, threads: usize, embedder: &dyn Embedder, texts: &[&str]) -> Outcomes {
    thread::scope(|scope| {
        let work = move |share| {
            toolsift_platform::lower_thread_priority(priority);
            embedder.embed_each(share)
        };
        let workers: Vec<_> =
            equal_shares(texts, threads).map(|share| scope.spawn(move || work(share))).collect();
        let joined: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        let mut outcomes = Vec::new();
        for share in joined {
            outcomes.extend(share.map_err(|_| anyhow!("the model crashed"))??);
        }
        Ok(outcomes)
    })
}

/// At most `count` runs of `texts`, each about as long to embed. Lengths differ a hundredfold.
fn equal_shares<'a>(texts: &'a [&'a str], count: usize) -> impl Iterator<Item = &'a [&'a str]> {
    // A model adds a few tokens of its own, and reads no further than about 1,000 bytes.
    let cost = |text: &str| 10 + text.len().min(1_000);
    let (total, mut done) = (texts.iter().map(|text| cost(text)).sum::<usize>(), 0);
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

    /// Its first call gets no further until the test lets it, as on a thread that gets no time.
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
    fn work_that_idle_threads_do_not_finish_is_done_by_others() {
        let (stuck, workers) =
            (Arc::new(Stuck { gate: Mutex::new(()), calls: 0.into() }), Workers::default());
        let (_shut, embedder): (_, Arc<dyn Embedder>) = (stuck.gate.lock(), stuck.clone());
        let texts = ["a", "a much longer text than the others", "abc", "", "ab"];
        let outcomes = workers.embed(Pace::Background, &embedder, &texts).unwrap();
        let lengths: Vec<_> = outcomes.into_iter().map(|vector| vector.unwrap()[0] as usize).collect();
        assert_eq!(lengths, texts.map(str::len));
        assert!(workers.starved.lock().is_some());
    }
}
