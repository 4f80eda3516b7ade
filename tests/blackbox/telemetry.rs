//! Spans in the log, and their export to a collector on loopback.

use std::sync::{Arc, Mutex};

use axum::{body::Bytes, http::HeaderMap, routing};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value},
    trace::v1::{Span, span::SpanKind, status::StatusCode},
};
use prost::Message;

use crate::support::*;

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER_SPAN_ID: &str = "00f067aa0ba902b7";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE_ID}-{CALLER_SPAN_ID}-{flags}")
}

/// An OTLP collector that keeps the headers and the body of each export.
struct Collector {
    exports: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
    origin: String,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    fn start() -> Self {
        let exports = Arc::<Mutex<Vec<_>>>::default();
        let received = exports.clone();
        let keep = move |headers: HeaderMap, body: Bytes| {
            received.lock().unwrap().push((headers, body));
            async {}
        };
        let (runtime, origin) = mock(axum::Router::new().route("/v1/traces", routing::post(keep)));
        Self { exports, origin, _runtime: runtime }
    }

    /// Returns a world whose toolsift exports to this collector, and has the one tool `a__run`.
    fn world(&self, settings: Value) -> World {
        let mut world = World::new().with_upstream(runner(json!({})), settings);
        world.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT", self.origin.clone()));
        world
    }

    fn requests(&self) -> Vec<ExportTraceServiceRequest> {
        let exports = self.exports.lock().unwrap();
        exports.iter().map(|(_, body)| Message::decode(body.clone()).unwrap()).collect()
    }

    fn spans(&self) -> Vec<Span> {
        let resources = self.requests().into_iter().flat_map(|request| request.resource_spans);
        resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
    }

    /// Returns the only span called `name`, and then its ancestors as far as they were exported.
    fn ancestry(&self, name: &str) -> Vec<Span> {
        let spans = self.spans();
        let named: Vec<_> = spans.iter().filter(|span| span.name == name).collect();
        assert_eq!(named.len(), 1, "{spans:?}");
        let parent = |child: &&Span| spans.iter().find(|span| span.span_id == child.parent_span_id);
        std::iter::successors(Some(named[0]), parent).cloned().collect()
    }
}

fn names(spans: &[Span]) -> Vec<&str> {
    spans.iter().map(|span| span.name.as_str()).collect()
}

fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> &'a str {
    let value = attributes.iter().find(|attribute| attribute.key == key).unwrap().value.as_ref();
    let Some(any_value::Value::StringValue(text)) = &value.unwrap().value else { panic!("{key} is no text") };
    text
}

fn assert_joins_the_callers_trace(ancestry: &[Span]) {
    assert!(ancestry.iter().all(|span| hex::encode(&span.trace_id) == TRACE_ID), "{ancestry:?}");
    assert_eq!(hex::encode(&ancestry.last().unwrap().parent_span_id), CALLER_SPAN_ID);
}

/// Sends one `tools/call` over stdio with a `traceparent`, and lets toolsift exit.
fn call_in_trace(world: &World, params: Value, flags: &str) {
    let mut client = world.serve();
    client.result("tools/call", with(params, json!({"_meta": {"traceparent": traceparent(flags)}})));
    client.close();
}

#[test]
fn a_call_is_exported_as_nested_spans_in_the_callers_trace() {
    let collector = Collector::start();
    let world = collector.world(json!({}));
    call_in_trace(&world, Client::perform_params(json!({})), "01");

    let spans = collector.ancestry("upstream");
    assert_eq!(names(&spans), ["upstream", "call", "request"]);
    assert_joins_the_callers_trace(&spans);
    let kinds: Vec<_> = spans.iter().map(Span::kind).collect();
    assert_eq!(kinds, [SpanKind::Client, SpanKind::Internal, SpanKind::Server]);
    assert_eq!(attribute(&spans[0].attributes, "server"), "a");
    assert_eq!(attribute(&spans[1].attributes, "tool"), "a__run");
    assert_eq!(attribute(&spans[1].attributes, "id"), world.audit(&[])[0]["id"]);
    assert_eq!(attribute(&spans[2].attributes, "method"), "tools/call");
}

#[test]
fn the_server_gets_the_callers_traceparent_unchanged() {
    let collector = Collector::start();
    let world = collector.world(json!({}));
    call_in_trace(&world, Client::perform_params(json!({})), "01");
    assert_has(&world.received("a", "tools/call")[0].to_string(), &[&traceparent("01")]);
}

#[test]
fn a_search_is_exported_under_its_request() {
    let collector = Collector::start();
    call_in_trace(
        &collector.world(json!({})),
        json!({"name": "search_tools", "arguments": {"query": "run"}}),
        "01",
    );
    let spans = collector.ancestry("search");
    assert_eq!(names(&spans), ["search", "request"]);
    assert_joins_the_callers_trace(&spans);
}

#[test]
fn a_sidecar_call_joins_the_trace_in_its_header() {
    let collector = Collector::start();
    let mut world = collector.world(json!({}));
    world.env.push(("OTEL_BSP_SCHEDULE_DELAY", "20".into()));
    let (_process, url) = world.serve_http(&[]);
    let request = http().post(url.replace("/mcp", "/v1/call")).header("traceparent", traceparent("01"));
    let response = request.json(&json!({"calls": [{"name": "a__run", "arguments": {}}]})).send().unwrap();
    assert_eq!(response.status(), 200);
    eventually("the spans arrive", || collector.spans().len() == 3);
    let spans = collector.ancestry("upstream");
    assert_eq!(names(&spans), ["upstream", "call", "http"]);
    assert_joins_the_callers_trace(&spans);
}

#[test]
fn an_mcp_request_over_http_joins_the_trace_in_its_meta_and_starts_no_other() {
    let collector = Collector::start();
    let mut world = collector.world(json!({}));
    world.env.push(("OTEL_BSP_SCHEDULE_DELAY", "20".into()));
    let (_process, url) = world.serve_http(&[]);
    let mut client = Client::over_http(&url, LEGACY).handshake(json!({}));
    let meta = json!({"_meta": {"traceparent": traceparent("01")}});
    client.result("tools/call", with(Client::perform_params(json!({})), meta));
    eventually("the spans arrive", || collector.spans().len() >= 4);
    assert_joins_the_callers_trace(&collector.ancestry("upstream"));
    assert_eq!(names(&collector.spans()), ["request", "upstream", "call", "request"]);
}

#[test]
fn every_span_of_a_cancelled_call_says_so() {
    let collector = Collector::start();
    let world = collector.world(json!({}));
    let mut client = world.serve();
    let id = client.send("tools/call", Client::perform_params(json!({"until": "never"})));
    eventually("the call arrives", || world.received("a", "tools/call").len() == 1);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    eventually("the call ends", || world.audit(&["--outcome", "cancelled"]).len() == 1);
    client.close();
    let spans = collector.ancestry("upstream");
    let outcomes: Vec<_> = spans.iter().map(|span| attribute(&span.attributes, "outcome")).collect();
    assert_eq!(outcomes, ["cancelled"; 3]);
}

#[test]
fn a_call_that_a_script_makes_after_its_request_has_ended_stays_in_the_trace() {
    let collector = Collector::start();
    let world = collector.world(json!({"scripts": true, "callWait": "100ms"}));
    let mut client = world.serve();
    let code = "await new Promise(done => setTimeout(done, 2000)); return call('a__run', {})";
    let meta = json!({"traceparent": traceparent("01")});
    let params = json!({"name": "run_script", "arguments": {"code": code}, "_meta": meta});
    let id = result_id(&client.result("tools/call", params));
    client.wait_for_job(&id);
    client.close();
    let spans = collector.ancestry("upstream");
    assert_eq!(names(&spans), ["upstream", "call", "job", "request"]);
    assert!(spans[3].end_time_unix_nano < spans[0].start_time_unix_nano);
    assert_joins_the_callers_trace(&spans);
}

#[test]
fn no_query_argument_or_result_is_exported() {
    let collector = Collector::start();
    let mut world = collector.world(json!({}));
    world.env.push(("TOOLSIFT_LOG", "debug".into()));
    let mut client = world.serve();
    client.search("marmalade");
    assert_has(text(&client.call("a__run", json!({"note": "marmalade"}))), &["marmalade"]);
    error_text(&client.call("marmalade", json!({})));
    client.close();
    assert_has(&names(&collector.spans()).join(" "), &["search", "call", "upstream"]);
    assert!(!format!("{:?}", collector.requests()).contains("marmalade"));
}

#[test]
fn the_uri_of_a_resource_that_a_model_reads_is_not_exported() {
    let collector = Collector::start();
    let world = collector.world(json!({}));
    let templates = json!([{"uriTemplate": "crm://customers/{name}", "name": "customer"}]);
    world.configure(json!({"a": world.upstream("a", runner(json!({"templates": templates})))}), json!({}));
    let mut client = world.serve();
    client.call("crm://customers/marmalade", json!({}));
    client.close();
    assert_eq!(attribute(&collector.ancestry("upstream")[0].attributes, "method"), "resources/read");
    assert!(!format!("{:?}", collector.requests()).contains("marmalade"));
}

#[test]
fn a_refused_call_has_the_error_status() {
    let collector = Collector::start();
    call_in_trace(&collector.world(json!({"deny": ["a__run"]})), Client::perform_params(json!({})), "01");
    let status = collector.ancestry("call")[0].status.clone().unwrap();
    assert_eq!((status.code(), status.message.as_str()), (StatusCode::Error, "denied"));
}

#[test]
fn a_trace_that_the_caller_does_not_sample_is_not_exported() {
    let collector = Collector::start();
    call_in_trace(&collector.world(json!({})), Client::perform_params(json!({})), "00");
    let spans = collector.spans();
    assert_eq!(names(&spans), ["request"]);
    assert_eq!(attribute(&spans[0].attributes, "method"), "initialize");
}

#[test]
fn the_standard_variables_set_the_headers_and_the_service_name() {
    for (variable, expected) in [("", "toolsift"), ("gateway", "gateway")] {
        let collector = Collector::start();
        let mut world = collector.world(json!({}));
        world.env.push(("OTEL_SERVICE_NAME", variable.into()));
        world.env.push(("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue".into()));
        world.serve().close();
        assert_eq!(collector.exports.lock().unwrap()[0].0["x-team"], "blue");
        let resource = collector.requests()[0].resource_spans[0].resource.clone().unwrap();
        assert_eq!(attribute(&resource.attributes, "service.name"), expected);
    }
}

#[test]
fn the_standard_variables_turn_the_export_off() {
    for (name, value) in [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")] {
        let collector = Collector::start();
        let mut world = collector.world(json!({}));
        world.env.push((name, value.into()));
        world.serve().close();
        assert_eq!(collector.requests(), []);
    }
}

#[test]
fn an_export_that_cannot_work_is_reported_and_stops_no_call() {
    let collector = Collector::start();
    let wrong_route = format!("{}/hunter2", collector.origin);
    for (name, value, warning) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "only http/protobuf"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "hunter2", "not an http or https URL"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &wrong_route, "refuses spans"),
    ] {
        let mut world = collector.world(json!({}));
        world.env.push((name, value.into()));
        let mut client = world.serve();
        report(&client.perform(json!({})));
        client.close();
        assert_has(&world.stderr(), &[warning]);
        assert!(!world.stderr().contains("hunter2"));
    }
    assert_eq!(collector.requests(), []);
}

#[test]
fn a_log_line_names_its_request_and_its_call() {
    let mut world = World::new().with_upstream(runner(json!({})), json!({}));
    world.env.push(("TOOLSIFT_LOG", "debug".into()));
    let mut client = world.start(&["--log-json"], LEGACY).handshake(json!({}));
    let id = client.send("tools/call", Client::perform_params(json!({})));
    client.reply(id);
    client.close();
    let log = world.stderr();
    let line: Value = log.lines().find(|line| line.contains("the call ended")).unwrap().parse().unwrap();
    assert_eq!(line["spans"][0]["id"], id.to_string());
    assert_eq!(line["spans"][1]["id"], world.audit(&[])[0]["id"]);
    assert_eq!(line["spans"][1]["outcome"], "ok");
}
