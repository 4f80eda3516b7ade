//! Counters for Prometheus.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{catalog::Catalog, store::Store};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    searches: Family<Labels, Counter>,
    search_seconds: Histogram,
    calls: Family<Labels, Counter>,
    call_seconds: Family<Labels, Histogram, fn() -> Histogram>,
}

/// From half a millisecond to about two minutes.
fn histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 19))
}

/// The encoder writes a label's value as it is given.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, crate::base::text::one_line(value).replace('\\', "\\\\").replace('"', "\\\""))
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            searches: Family::default(),
            search_seconds: histogram(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(histogram),
        }
    }
}

impl Metrics {
    pub fn searched(&self, outcome: &str, time: Duration) {
        self.searches.get_or_create(&vec![label("outcome", outcome)]).inc();
        self.search_seconds.observe(time.as_secs_f64());
    }

    /// Tools are no label: there may be a hundred thousand.
    pub fn called(&self, server: &str, outcome: &str, time: Duration) {
        self.calls.get_or_create(&vec![label("server", server), label("outcome", outcome)]).inc();
        self.call_seconds.get_or_create(&vec![label("server", server)]).observe(time.as_secs_f64());
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self, catalog: &Catalog, store: &Store) -> String {
        let (states, tools) = (Family::<Labels, Gauge>::default(), Gauge::<i64>::default());
        tools.set(catalog.tools.len() as i64);
        for upstream in catalog.upstreams() {
            let now = if upstream.is_running() {
                "running"
            } else if upstream.status().failing.is_some() {
                "failing"
            } else {
                "stopped"
            };
            for state in ["running", "failing", "stopped"] {
                states
                    .get_or_create(&vec![label("server", upstream.name()), label("state", state)])
                    .set(i64::from(state == now));
            }
        }
        let mut registry = Registry::with_prefix("toolsift");
        registry.register("searches", "Searches, by whether anything fitted", self.searches.clone());
        registry.register("search_duration_seconds", "Time to rank", self.search_seconds.clone());
        registry.register("calls", "Tool calls and refusals", self.calls.clone());
        registry.register(
            "call_duration_seconds",
            "Time to answer a call, the server's included",
            self.call_seconds.clone(),
        );
        registry.register("upstream_state", "1 for the state that each server is in", states);
        registry.register("tools", "Permitted tools", tools);
        let store_up = Gauge::<i64>::default();
        store_up.set(i64::from(!store.since_outage().is_zero()));
        registry.register("store_up", "0 while the database is out of reach", store_up);
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
