//! The HTTP proxy through which a sandboxed server reaches the network. The proxy resolves each host name once and
//! connects to the address that it has checked, so a second DNS answer cannot bypass the check.
//!
//! Only the first line of a connection's first request is parsed, with `httparse`. The headers, apart from those meant
//! for a proxy, and all later bytes are relayed unchanged. hyper is not used, because it would re-encode every message.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, lookup_host},
    task::JoinSet,
    time::{sleep, timeout},
};
use toolsift_config::{NetworkHost, NetworkTarget};

use super::{
    EnvVars, NetworkFilter, OwnPort,
    filter::{is_allowed, is_local, may_resolve_to},
};

/// The most bytes in the head (the first line and the headers) of an HTTP request or response.
const MAX_HEAD_BYTES: u64 = 64 << 10;
/// The time allowed for reading a request's head and connecting to the requested host.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// The most connections that one sandbox's proxy serves at a time. Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 256;

type Stream = BufReader<TcpStream>;

/// The error for a connection that the sandbox does not allow, which the proxy answers with status 403.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Blocked(String);

/// Sets the environment variables that make programs use the sandbox's proxy on `port`, replacing any proxy settings
/// that were inherited from toolsift.
pub fn set_variables(env: &mut EnvVars, port: u16) {
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
        let value = if name == "NO_PROXY" { String::new() } else { format!("http://127.0.0.1:{port}") };
        env.extend([name.to_owned(), name.to_lowercase()].map(|name| (name.into(), value.clone().into())));
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
}

/// Runs the proxy on `listener`. Dropping the returned future closes all of the proxy's connections.
pub async fn serve(listener: std::net::TcpListener, filter: Arc<NetworkFilter>) {
    let Ok(listener) = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)) else {
        return;
    };
    let outer_proxies = Arc::new(Matcher::from_system());
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((client, _)) => drop(connections.spawn(relay(client, filter.clone(), outer_proxies.clone()))),
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Serves one connection from the sandbox: relays bytes to and from the requested host, or replies with an error.
async fn relay(
    client: TcpStream,
    filter: Arc<NetworkFilter>,
    outer_proxies: Arc<Matcher>,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    match timeout(SET_UP_TIMEOUT, set_up(&mut client, &filter, &outer_proxies)).await? {
        Ok(mut server) => tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop),
        Err(error) => {
            let status = if error.is::<Blocked>() { "403 Forbidden" } else { "502 Bad Gateway" };
            let body = format!("toolsift: {error:#}\n");
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            client.write_all((head + &body).as_bytes()).await
        }
    }
}

/// Reads the head of an HTTP request or response, up to and including the empty line that ends the head.
async fn read_head(stream: &mut Stream) -> Result<Vec<u8>> {
    let mut limited = stream.take(MAX_HEAD_BYTES);
    let mut head = Vec::new();
    loop {
        let line_start = head.len();
        ensure!(limited.read_until(b'\n', &mut head).await? > 0, "the head has no end");
        if matches!(&head[line_start..], b"\n" | b"\r\n") {
            return Ok(head);
        }
    }
}

/// Reads the client's first request, and returns a connection to the host that the request names. Everything that the
/// client sends afterwards goes to the same host, even a request that names another host.
async fn set_up(client: &mut Stream, filter: &NetworkFilter, outer_proxies: &Matcher) -> Result<Stream> {
    let head = read_head(client).await?;
    // With no room for headers, the parser stops after the first line, which is all that the proxy needs.
    let mut request = httparse::Request::new(&mut []);
    let _ = request.parse(&head);
    let (Some(method), Some(url), Some(version)) = (request.method, request.path, request.version) else {
        bail!("this is not HTTP")
    };
    if method == "CONNECT" {
        let server = connect(url, 443, filter, outer_proxies).await?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return Ok(server);
    }
    let url = url.strip_prefix("http://").context("expected CONNECT, or an http:// address")?;
    let (authority, path) = url.split_once('/').unwrap_or((url, ""));
    let mut forwarded = format!("{method} /{path} HTTP/1.{version}\r\n");
    for header in str::from_utf8(&head)?.lines().skip(1).filter(|line| !line.is_empty()) {
        let lowercase = header.to_ascii_lowercase();
        if !lowercase.starts_with("connection:") && !lowercase.starts_with("proxy-") {
            forwarded += &format!("{header}\r\n");
        }
    }
    let mut server = connect(authority, 80, filter, outer_proxies).await?;
    server.write_all((forwarded + "Connection: close\r\n\r\n").as_bytes()).await?;
    Ok(server)
}

/// Connects to the host and port in `authority` if the sandbox allows that, directly or through toolsift's own proxy.
async fn connect(
    authority: &str,
    default_port: u16,
    filter: &NetworkFilter,
    outer: &Matcher,
) -> Result<Stream> {
    let given = NetworkTarget::parse(authority).context("this is not a host")?;
    let port = given.port.unwrap_or(default_port);
    let target = NetworkTarget { port: Some(port), ..given };
    // The rules are checked before the DNS lookup, because a lookup could leak data to an attacker's name server.
    ensure!(is_allowed(&filter.rules, &target), Blocked(filter.block(target).await));
    let resolved: Result<Vec<_>, _> = lookup_host(target.to_string()).await.map(Iterator::collect);
    let (allowed, denied): (Vec<SocketAddr>, Vec<_>) =
        resolved.iter().flatten().partition(|address| may_resolve_to(&filter.rules, **address));
    if let ([], [address, ..]) = (&allowed[..], &denied[..]) {
        let host = NetworkHost::Address(address.ip().to_canonical());
        bail!(Blocked(filter.block(NetworkTarget { host, ..target }).await));
    }
    // Binding a socket to an address succeeds only if the address belongs to this machine.
    let is_this_machine =
        |address: &SocketAddr| is_local(address.ip()) || std::net::UdpSocket::bind((address.ip(), 0)).is_ok();
    if OwnPort::is_marked(port) && allowed.iter().any(is_this_machine) {
        bail!(Blocked("this port is toolsift's own, which no rule allows".into()));
    }
    let is_remote = denied.is_empty() && !allowed.iter().any(|address| is_local(address.ip()));
    let proxy = format!("https://{target}").parse().ok().and_then(|uri| outer.intercept(&uri));
    if let Some(proxy) = proxy.filter(|proxy| is_remote && proxy.uri().scheme_str() == Some("http")) {
        return tunnel(&proxy, &target).await;
    }
    resolved.with_context(|| format!("cannot find {target}"))?;
    let server = TcpStream::connect(&allowed[..]).await.with_context(|| format!("cannot reach {target}"))?;
    server.set_nodelay(true)?;
    Ok(BufReader::new(server))
}

/// Opens a CONNECT tunnel to `target` through the outer `proxy` that toolsift itself is configured to use.
async fn tunnel(proxy: &Intercept, target: &NetworkTarget) -> Result<Stream> {
    let uri = proxy.uri();
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
    let stream = TcpStream::connect(address).await.context("cannot reach toolsift's own proxy")?;
    let mut stream = BufReader::new(stream);
    let login = proxy.basic_auth().and_then(|login| login.to_str().ok());
    let login = login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    stream.write_all(request.as_bytes()).await?;
    let head = read_head(&mut stream).await?;
    let mut response = httparse::Response::new(&mut []);
    // Only the status is needed, and httparse sets the status before it fails for lack of space for the headers.
    let _ = response.parse(&head);
    ensure!(response.code == Some(200), "toolsift's own proxy refused {target}");
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_tunnel_opens_only_to_an_allowed_host() {
        let [listener, allowed, other] =
            [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let address = |listener: &std::net::TcpListener| listener.local_addr().unwrap().to_string();
        let [allowed, other] =
            [&allowed, &other].map(|listener| NetworkTarget::parse(&address(listener)).unwrap());
        let matcher = Matcher::builder().all(format!("http://{}", address(&listener))).build();
        let proxy = matcher.intercept(&format!("https://{allowed}").parse().unwrap()).unwrap();
        let rules = vec![toolsift_config::NetworkRule::Exactly(allowed.clone())];
        tokio::spawn(serve(listener, NetworkFilter::unreported(rules)));
        assert!(tunnel(&proxy, &allowed).await.is_ok());
        assert!(tunnel(&proxy, &other).await.is_err());
    }

    #[tokio::test]
    async fn a_plain_request_is_forwarded_with_every_header_that_is_not_for_a_proxy() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = NetworkTarget::parse(&server.local_addr().unwrap().to_string()).unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let rules = vec![toolsift_config::NetworkRule::Exactly(target.clone())];
        tokio::spawn(serve(listener, NetworkFilter::unreported(rules)));

        let kept = "Host: a\r\nX-Folded: one\r\n two\r\n";
        let dropped = "Connection: keep-alive\r\nProxy-Authorization: x\r\n";
        let request = format!("GET http://{target}/path HTTP/1.1\r\n{kept}{dropped}\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        let head = read_head(&mut BufReader::new(server.accept().await.unwrap().0)).await.unwrap();
        let expected = format!("GET /path HTTP/1.1\r\n{kept}Connection: close\r\n\r\n");
        assert_eq!(String::from_utf8(head).unwrap(), expected);
    }
}
