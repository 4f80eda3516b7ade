//! The HTTP proxy through which a confined server reaches its hosts. It looks each name up once, and
//! connects to the address that it has checked.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, lookup_host},
    task::JoinSet,
    time::{sleep, timeout},
};
use toolsift_config::{Host, Target};

use super::{Filter, OwnPort, Variables, filter::is_local};

const HEAD_BYTES: u64 = 64 << 10;
const SET_UP_TIME: Duration = Duration::from_secs(30);
/// Further ones wait to be accepted.
const CONNECTIONS: usize = 256;

/// Tells programs of the proxy, in place of any that toolsift itself has.
pub fn announce(env: &mut Variables, port: u16) {
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
        let value = if name == "NO_PROXY" { String::new() } else { format!("http://127.0.0.1:{port}") };
        env.extend([name.to_owned(), name.to_lowercase()].map(|name| (name.into(), value.clone().into())));
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
}

pub async fn serve(listener: std::net::TcpListener, filter: Arc<Filter>) {
    let Ok(listener) = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)) else {
        return;
    };
    let (mut open, outer) = (JoinSet::new(), Arc::new(Matcher::from_system()));
    loop {
        while open.try_join_next().is_some() {}
        if open.len() >= CONNECTIONS {
            open.join_next().await;
        }
        match listener.accept().await {
            Ok((client, _)) => drop(open.spawn(carry(client, filter.clone(), outer.clone()))),
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Blocked(String);

async fn carry(client: TcpStream, filter: Arc<Filter>, outer: Arc<Matcher>) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    match timeout(SET_UP_TIME, set_up(&mut client, &filter, &outer)).await? {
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

/// A request's or a response's lines, up to the empty one.
async fn read_head(stream: &mut BufReader<TcpStream>) -> Result<Vec<String>> {
    let (mut limited, mut lines) = (stream.take(HEAD_BYTES).lines(), Vec::new());
    while let Some(line) =
        Some(limited.next_line().await?.context("the head has no end")?).filter(|line| !line.is_empty())
    {
        lines.push(line);
    }
    Ok(lines)
}

/// All that the client sends after this goes to the same host, whatever it says.
async fn set_up(
    client: &mut BufReader<TcpStream>,
    filter: &Filter,
    outer: &Matcher,
) -> Result<BufReader<TcpStream>> {
    let head = read_head(client).await?;
    let (first, headers) = head.split_first().context("this is not HTTP")?;
    let [method, place, version] = first.split(' ').collect::<Vec<_>>()[..] else {
        bail!("this is not HTTP")
    };
    if method == "CONNECT" {
        let server = connect(place, 443, filter, outer).await?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return Ok(server);
    }
    let rest = place.strip_prefix("http://").context("expected CONNECT, or an http:// address")?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let mut server = connect(authority, 80, filter, outer).await?;
    let is_for_proxy =
        |line: &&String| ["connection:", "proxy-"].iter().any(|start| line.to_lowercase().starts_with(start));
    let headers: String =
        headers.iter().filter(|line| !is_for_proxy(line)).map(|line| format!("{line}\r\n")).collect();
    server
        .write_all(format!("{method} /{path} {version}\r\n{headers}Connection: close\r\n\r\n").as_bytes())
        .await?;
    Ok(server)
}

async fn connect(
    authority: &str,
    usual_port: u16,
    filter: &Filter,
    outer: &Matcher,
) -> Result<BufReader<TcpStream>> {
    let given = Target::parse(authority).context("this is not a host")?;
    let port = given.port.unwrap_or(usual_port);
    let target = Target { port: Some(port), ..given };
    // Before any look-up, which would itself carry the name to a stranger's name server.
    if !filter.allows(&target) {
        bail!(Blocked(filter.block(target).await));
    }
    let found: Result<Vec<_>, _> = lookup_host(target.to_string()).await.map(Iterator::collect);
    let is_own = OwnPort::is_marked(port);
    let (fit, unfit): (Vec<SocketAddr>, Vec<_>) =
        found.iter().flatten().partition(|address| filter.may_lead_to(**address));
    if let (true, Some(address)) = (fit.is_empty(), unfit.first()) {
        bail!(Blocked(
            filter.block(Target { host: Host::Address(address.ip().to_canonical()), ..target }).await
        ));
    }
    let is_here = fit.iter().any(|address| is_local(address.ip()));
    // Only this machine's own addresses can be bound.
    let is_this_machine =
        |address: &SocketAddr| is_local(address.ip()) || std::net::UdpSocket::bind((address.ip(), 0)).is_ok();
    ensure!(
        !(is_own && fit.iter().any(is_this_machine)),
        Blocked("this port is toolsift's own, which no rule allows".into())
    );
    let proxy = format!("https://{target}").parse().ok().and_then(|uri| outer.intercept(&uri));
    match proxy.filter(|proxy| proxy.uri().scheme_str() == Some("http") && !is_here && unfit.is_empty()) {
        Some(proxy) => through(&proxy, &target).await,
        None => {
            found.with_context(|| format!("cannot find {target}"))?;
            let server =
                TcpStream::connect(&fit[..]).await.with_context(|| format!("cannot reach {target}"))?;
            server.set_nodelay(true)?;
            Ok(BufReader::new(server))
        }
    }
}

/// By the proxy that toolsift itself is to use.
async fn through(proxy: &Intercept, target: &Target) -> Result<BufReader<TcpStream>> {
    let address =
        format!("{}:{}", proxy.uri().host().unwrap_or_default(), proxy.uri().port_u16().unwrap_or(80));
    let mut stream =
        BufReader::new(TcpStream::connect(address).await.context("cannot reach toolsift's own proxy")?);
    let login = proxy.basic_auth().and_then(|login| login.to_str().ok());
    let login = login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
    stream
        .write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes())
        .await?;
    let head = read_head(&mut stream).await?;
    ensure!(
        head.first().and_then(|line| line.split(' ').nth(1)) == Some("200"),
        "toolsift's own proxy refused {target}"
    );
    Ok(stream)
}
