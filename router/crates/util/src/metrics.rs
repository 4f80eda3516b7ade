//! Counters for Prometheus.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    searches: Family<Labels, Counter>,
    search_seconds: Histogram,
    calls: Family<Labels, Counter>,
    call_seconds: Family<Labels, Histogram, fn() -> Histogram>,
    last_call: Mutex<Option<Instant>>,
}

/// From half a millisecond to about two minutes.
fn histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 19))
}

/// Escapes the value, which the encoder does not.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, crate::text::one_line(value).replace('\\', "\\\\").replace('"', "\\\""))
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            searches: Family::default(),
            search_seconds: histogram(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(histogram),
            last_call: Mutex::default(),
        }
    }
}

impl Metrics {
    pub fn searched(&self, confident: bool, degraded: bool, time: Duration) {
        let fit = if confident { "fit" } else { "no-fit" };
        let outcome = if degraded { "degraded" } else { fit };
        self.searches.get_or_create(&vec![label("outcome", outcome)]).inc();
        self.search_seconds.observe(time.as_secs_f64());
    }

    /// The tool is not a label, since there may be a hundred thousand.
    pub fn called(&self, server: &str, outcome: &str, time: Duration) {
        self.calls.get_or_create(&vec![label("server", server), label("outcome", outcome)]).inc();
        self.call_seconds.get_or_create(&vec![label("server", server)]).observe(time.as_secs_f64());
        *self.last_call.lock() = Some(Instant::now());
    }

    /// When a call last ended.
    pub fn last_call(&self) -> Option<Instant> {
        *self.last_call.lock()
    }

    /// In the OpenMetrics text format. With each server come whether it runs and whether it is failing.
    pub fn encode<'a>(
        &self,
        tools: usize,
        store_is_up: bool,
        servers: impl Iterator<Item = (&'a str, bool, bool)>,
    ) -> String {
        let states = Family::<Labels, Gauge>::default();
        for (name, running, failing) in servers {
            for (state, is_in) in
                [("running", running), ("failing", !running && failing), ("stopped", !running && !failing)]
            {
                states.get_or_create(&vec![label("server", name), label("state", state)]).set(is_in.into());
            }
        }
        let mut registry = Registry::with_prefix("toolsift");
        registry.register("searches", "Searches, by whether anything fitted", self.searches.clone());
        registry.register("search_duration_seconds", "Time to rank", self.search_seconds.clone());
        registry.register("calls", "Tool calls and refusals", self.calls.clone());
        let help = "Time to answer a call, the server's included";
        registry.register("call_duration_seconds", help, self.call_seconds.clone());
        registry.register("upstream_state", "1 for the state that each server is in", states);
        registry.register("tools", "Permitted tools", ConstGauge::new(tools as i64));
        let store_up = ConstGauge::new(i64::from(store_is_up));
        registry.register("store_up", "0 while the database is out of reach", store_up);
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
