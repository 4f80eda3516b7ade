//! Sends spans to an OpenTelemetry collector, as OTLP in protobuf over HTTP.
//!
//! The OpenTelemetry SDK reads the variables for headers, compression, sampling, batching and the resource.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    resource::EnvResourceDetector,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use reqwest::Url;
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, registry::LookupSpan};

const DEFAULT_COLLECTOR: &str = "http://localhost:4318";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that a slow or absent collector can delay the process's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// The values of a span's `outcome` field that do not mark the span as an error.
const SUCCESSFUL_OUTCOMES: [&str; 3] = ["ok", "replayed", "input-required"];

/// True once this process exports traces.
static IS_EXPORTING: AtomicBool = AtomicBool::new(false);

/// Makes `span` a child of the caller's span, which `header` names by W3C's `traceparent` and `tracestate`.
///
/// Without a valid `traceparent`, the span keeps its parent. The span must not have been entered yet.
/// The trace's id is recorded in the span's `trace_id` field, so that log lines show it.
pub fn join_trace<'a>(span: &Span, header: impl Fn(&str) -> Option<&'a str>) {
    if !IS_EXPORTING.load(Ordering::Relaxed) {
        return;
    }
    let propagator = TraceContextPropagator::new();
    let carrier: HashMap<String, String> =
        propagator.fields().filter_map(|name| Some((name.to_owned(), header(name)?.to_owned()))).collect();
    let caller = propagator.extract_with_context(&opentelemetry::Context::new(), &carrier);
    if caller.has_active_span() {
        let _ = span.set_parent(caller);
    }
    span.record("trace_id", span.context().span().span_context().trace_id().to_string());
}

/// A running export of spans, which a background thread sends in batches.
pub struct TraceExport(SdkTracerProvider);

impl TraceExport {
    /// Starts the export that the `OTEL_*` variables describe. Returns `None` if they ask for no export.
    pub fn from_environment() -> Result<Option<Self>> {
        if !is_requested() {
            return Ok(None);
        }
        let protocol = exporter_variable("PROTOCOL");
        ensure!(
            protocol.is_none_or(|protocol| protocol == "http/protobuf"),
            "toolsift sends only http/protobuf; set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to that, \
             and the endpoint to the collector's HTTP port"
        );
        let url = traces_url().context("the OTLP endpoint is not an http or https URL")?;
        let timeout = exporter_variable("TIMEOUT").and_then(|milliseconds| milliseconds.parse().ok());
        let client = reqwest::blocking::ClientBuilder::from(toolsift_http::client_for(&url))
            .timeout(timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis))
            .build()?;
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_endpoint(url.as_str())
            .with_http_client(client)
            .build()?;
        let exporter = Exporter { otlp, is_failing: AtomicBool::new(false) };
        let provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter);
        IS_EXPORTING.store(true, Ordering::Relaxed);
        Ok(Some(Self(provider.build())))
    }

    /// Returns the layer that hands `tracing` spans to this export, with no attributes but their own fields.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("toolsift"))
            .with_context_activation(false)
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
    }
}

impl Drop for TraceExport {
    fn drop(&mut self) {
        if self.0.shutdown_with_timeout(FLUSH_TIMEOUT).is_err() {
            tracing::warn!("the OTLP collector did not take the last spans");
        }
    }
}

/// Returns the value of an environment variable. OpenTelemetry treats an empty variable as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Returns an exporter's setting, from the variable for traces or else from the variable for all signals.
fn exporter_variable(setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

fn is_requested() -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")),
        None => exporter_variable("ENDPOINT").is_some(),
    }
}

/// Returns the URL that spans are posted to. The HTTP client needs it to decide whether to use a proxy.
fn traces_url() -> Option<Url> {
    let url = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").unwrap_or_else(|| {
        let collector = variable("OTEL_EXPORTER_OTLP_ENDPOINT").unwrap_or(DEFAULT_COLLECTOR.into());
        format!("{}/v1/traces", collector.trim_end_matches('/'))
    });
    Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Describes this process to the collector. The user's variables override toolsift's name and version.
fn resource() -> Resource {
    let service_name = variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    Resource::builder()
        .with_service_name("toolsift")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(service_name)
        .build()
}

/// The OTLP exporter, which here also gives each span its kind and status, and logs when exports begin to fail.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        batch.iter_mut().for_each(set_kind_and_status);
        let result = self.otlp.export(batch).await;
        let was_failing = self.is_failing.swap(result.is_err(), Ordering::Relaxed);
        if result.is_err() && !was_failing {
            // The error is left out, because it quotes the collector's URL, which may hold a key.
            tracing::warn!(
                "the OTLP collector is unreachable or refuses spans; check its endpoint and headers"
            );
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// Derives a span's kind from its name and its status from its `outcome` field.
/// Fields such as `otel.kind` would do the same, but would also appear on every log line.
fn set_kind_and_status(span: &mut SpanData) {
    span.span_kind = match &*span.name {
        "http" | "request" => SpanKind::Server,
        "upstream" => SpanKind::Client,
        _ => SpanKind::Internal,
    };
    let recorded = span.attributes.iter().find(|attribute| attribute.key.as_str() == "outcome");
    let outcome = match recorded {
        Some(attribute) => attribute.value.to_string(),
        // Cancelled work is dropped before it can record an outcome.
        None if matches!(&*span.name, "request" | "upstream") => {
            span.attributes.push(KeyValue::new("outcome", "cancelled"));
            "cancelled".to_owned()
        }
        None => return,
    };
    if !SUCCESSFUL_OUTCOMES.contains(&outcome.as_str()) {
        span.status = Status::error(outcome);
    }
}
