//! Writes toolsift's log to stderr, and exports its spans over OTLP if the `OTEL_*` variables ask for that.
//!
//! The other crates only open `tracing` spans. `docs/observability.md` lists the spans and their fields.
//! A field of a span must never hold a query, an argument or a result, because spans leave the machine.

mod export;

use std::io;

use export::TraceExport;
pub use export::join_trace;
use tracing::{Metadata, level_filters::LevelFilter};
use tracing_subscriber::{filter::filter_fn, fmt, prelude::*};

/// The level of all of toolsift's spans.
const SPAN_LEVEL: LevelFilter = LevelFilter::INFO;

/// How each line of the log is written.
#[derive(Clone, Copy, PartialEq)]
pub enum LogFormat {
    /// A command's messages for the person at the terminal, which have no timestamp.
    Terminal,
    /// A server's log as text, with a timestamp on each line.
    Text,
    /// A server's log as one JSON object on each line.
    Json,
}

/// Exports the remaining spans when it is dropped, so the program holds it until it exits.
pub struct Telemetry {
    _export: Option<TraceExport>,
}

/// Starts logging and any export of traces. `TOOLSIFT_LOG` overrides `default_level`.
///
/// Call this function once, and outside an async runtime, because the exporter uses a blocking HTTP client.
pub fn start(default_level: LevelFilter, format: LogFormat) -> Telemetry {
    let chosen_level = std::env::var("TOOLSIFT_LOG").ok().and_then(|level| level.parse().ok());
    let level = chosen_level.unwrap_or(default_level);
    // At a terminal, spans would only clutter a warning, unless the user has asked for a log.
    let shows_spans = format != LogFormat::Terminal || chosen_level.is_some();
    let is_logged = move |metadata: &Metadata| {
        is_own(metadata) && if metadata.is_span() { shows_spans } else { *metadata.level() <= level }
    };
    let log = fmt::layer().with_writer(io::stderr).with_target(false);
    let log = match format {
        LogFormat::Terminal => log.without_time().boxed(),
        LogFormat::Text => log.boxed(),
        LogFormat::Json => log.json().flatten_event(true).with_current_span(false).boxed(),
    };
    // The level hints let `tracing` skip a disabled statement without evaluating its fields.
    let log_filter = filter_fn(is_logged).with_max_level_hint(level.max(SPAN_LEVEL));

    let export = TraceExport::from_environment();
    let registry = tracing_subscriber::registry();
    if let Ok(Some(export)) = &export {
        // Log events are not exported, because they can quote what a server wrote.
        let own_spans = filter_fn(|metadata| is_own(metadata) && metadata.is_span());
        let export_layer = export.layer().with_filter(own_spans.with_max_level_hint(SPAN_LEVEL));
        registry.with(log.with_filter(log_filter)).with(export_layer).init();
    } else {
        // A global filter is cheaper than a layer's own filter, which looks a span up each time it is entered.
        registry.with(log).with(log_filter).init();
    }

    // A tracing setup that was meant for other programs must not keep toolsift from serving.
    let export = export.unwrap_or_else(|error| {
        tracing::warn!("traces are not exported: {error}");
        None
    });
    Telemetry { _export: export }
}

/// Returns true for toolsift's own spans and events. Libraries log URLs and headers, which hold secrets.
fn is_own(metadata: &Metadata) -> bool {
    metadata.target().starts_with("toolsift")
}
