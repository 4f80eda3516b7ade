//! Counts searches and calls, and encodes the counts for Prometheus.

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

type MetricLabels = Vec<(&'static str, String)>;

pub struct Metrics {
    searches: Family<MetricLabels, Counter>,
    search_seconds: Histogram,
    calls: Family<MetricLabels, Counter>,
    call_seconds: Family<MetricLabels, Histogram, fn() -> Histogram>,
    last_call: Mutex<Option<Instant>>,
}

/// The metrics that describe the present moment, which are read each time that Prometheus asks.
pub struct Gauges<'a> {
    pub tools: usize,
    pub store_is_up: bool,
    /// Each server's name, and its state: `running`, `failing` or `stopped`.
    pub server_states: Vec<(&'a str, &'a str)>,
}

/// Returns a latency histogram with buckets from half a millisecond to about two minutes.
fn histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 19))
}

/// Returns a Prometheus label with its value escaped, since `prometheus_client` does not escape values.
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
    /// Counts a search whose `outcome` is `fit`, `no-fit` or `degraded`.
    pub fn record_search(&self, outcome: &str, time: Duration) {
        self.searches.get_or_create(&vec![label("outcome", outcome)]).inc();
        self.search_seconds.observe(time.as_secs_f64());
    }

    /// Counts a finished tool call. The tool's name is not a label, since a catalog may have 100,000 tools
    /// and each would become a time series.
    pub fn record_call(&self, server: &str, outcome: &str, time: Duration) {
        self.calls.get_or_create(&vec![label("server", server), label("outcome", outcome)]).inc();
        self.call_seconds.get_or_create(&vec![label("server", server)]).observe(time.as_secs_f64());
        *self.last_call.lock() = Some(Instant::now());
    }

    /// Returns the time at which the most recent tool call ended.
    pub fn last_call(&self) -> Option<Instant> {
        *self.last_call.lock()
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub fn encode(&self, Gauges { tools, store_is_up, server_states }: Gauges) -> String {
        let states = Family::<MetricLabels, Gauge>::default();
        for (name, current) in server_states {
            for state in ["running", "failing", "stopped"] {
                let labels = vec![label("server", name), label("state", state)];
                states.get_or_create(&labels).set((state == current).into());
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
