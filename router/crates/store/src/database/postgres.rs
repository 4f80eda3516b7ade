//! A pool of PostgreSQL connections behind blocking calls.
//!
//! Once the database is found to be out of reach, calls fail at once and one task waits for its
//! return, so an outage slows nothing that can do without it.

use std::{
    borrow::Cow,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use deadpool_postgres::{Manager, Object, Pool, PoolError, Runtime, TimeoutType};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::error::Elapsed};
use tokio_postgres::{
    error::{Severity, SqlState},
    types::{ToSql, Type},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolsift_config::Address;

use super::{Database, NotSent, Param, Reachability, Reader, Row};

const CONNECTIONS: usize = 8;
/// How long a connection, or the next row, may take.
const TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_EVERY: Duration = Duration::from_millis(200);
const STATEMENTS_IN_FLIGHT: usize = 256;
/// If a replica freezes in a transaction, its locks are released before the others' statements time out.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '3s'";

pub struct Postgres {
    shared: Arc<Connections>,
    /// Set in the handle that the body of a transaction gets.
    transaction: Option<Arc<Object>>,
}

struct Connections {
    pool: Pool,
    health: Arc<Mutex<Reachability>>,
    /// Drives the connections. It is the store's own, since a caller may be blocking its runtime.
    runtime: Handle,
    _stop: DropGuard,
}

impl Postgres {
    pub fn connect(address: &Address) -> Result<Self> {
        let (config, trust) = address.resolve(&toolsift_platform::environment())?;
        let pool = Pool::builder(Manager::new(config, super::tls::connector(&trust)?))
            .max_size(CONNECTIONS)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(TIMEOUT))
            .wait_timeout(Some(TIMEOUT))
            .build()?;
        let (runtime, stop) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, CancellationToken::new());
        let shared = Connections {
            pool,
            health: Arc::new(Mutex::new(Reachability::Up(None))),
            runtime: runtime.handle().clone(),
            _stop: stop.clone().drop_guard(),
        };
        std::thread::spawn(move || runtime.block_on(stop.cancelled()));
        drop(shared.wait(shared.pool.get()).map_err(|error| anyhow!(explain(error)))?);
        Ok(Self { shared: Arc::new(shared), transaction: None })
    }

    pub(super) fn run(&self, sql: &str, sets: &[&[Param]], read: Reader) -> Result<u64> {
        let mut work = |connection: &Arc<Object>| self.shared.wait(pipeline(connection, sql, sets, read));
        match &self.transaction {
            Some(connection) => work(connection),
            None => self.shared.with_connection(work),
        }
    }

    pub(super) fn transaction<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        self.shared.with_connection(|connection| {
            let command = |sql| self.shared.wait(with_timeout(connection.batch_execute(sql)));
            command(BEGIN)?;
            let inside = Self { shared: self.shared.clone(), transaction: Some(connection.clone()) };
            let value = work(&Database::Postgres(inside))?;
            command("COMMIT").map(|()| value)
        })
    }

    pub(super) fn since_outage(&self) -> Duration {
        self.shared.health.lock().since_outage()
    }
}

impl Connections {
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let _context = self.runtime.enter();
        // Tokio's cooperative budget is not refilled inside `block_on`, so it would stall.
        futures::executor::block_on(tokio::task::coop::unconstrained(work))
    }

    fn with_connection<T>(&self, work: impl FnOnce(&Arc<Object>) -> Result<T>) -> Result<T> {
        if let Reachability::Down(reason) = &*self.health.lock() {
            return Err(NotSent(reason.clone()).into());
        }
        let connection = self.wait(self.pool.get()).map(Arc::new).map_err(|error| {
            let is_busy = matches!(error, PoolError::Timeout(TimeoutType::Wait));
            let reason = explain(error);
            if !is_busy {
                self.mark_down(&reason);
            }
            NotSent(reason)
        })?;
        work(&connection).inspect_err(|error| {
            // Closing it rolls back whatever it was in the middle of.
            drop(Arc::into_inner(connection).map(Object::take));
            if is_outage(error) {
                self.mark_down(&format!("{error:#}"));
            }
        })
    }

    fn mark_down(&self, reason: &str) {
        if let Reachability::Down(_) =
            std::mem::replace(&mut *self.health.lock(), Reachability::Down(reason.to_owned()))
        {
            return;
        }
        tracing::warn!(reason, "the store is down; only searches and read-only calls go on");
        let (pool, health) = (self.pool.clone(), self.health.clone());
        self.runtime.spawn(async move {
            loop {
                pool.retain(|_, _| false);
                if pool.get().await.is_ok() {
                    break;
                }
                tokio::time::sleep(PROBE_EVERY).await;
            }
            *health.lock() = Reachability::Up(Some(Instant::now()));
            tracing::warn!("the store is back");
        });
    }
}

async fn pipeline(connection: &Object, sql: &str, sets: &[&[Param<'_>]], read: Reader<'_>) -> Result<u64> {
    // No statement is prepared under a name: behind PgBouncer, the next may reach another session.
    let mut answers = stream::iter(sets)
        .map(|set| {
            connection.query_typed_raw(sql, set.iter().map(|param| (to_postgres(param), type_of(param))))
        })
        .buffered(STATEMENTS_IN_FLIGHT);
    let (mut position, mut changed) = (0, 0);
    while let Some(rows) = with_timeout(answers.try_next()).await? {
        let mut rows = pin!(rows);
        while let Some(row) = with_timeout(rows.try_next()).await? {
            let texts: Vec<_> =
                (0..row.len()).map(|column| row.try_get(column).ok().map(unescaped)).collect();
            let value = |(column, text): (usize, _)| match (text, row.try_get(column)) {
                (Some(text), _) => Param::Text(text),
                (_, Ok(number)) => Param::Int(number),
                _ => row.try_get(column).map_or(Param::Null, Param::Bytes),
            };
            let values: Vec<_> = texts.iter().map(Option::as_deref).enumerate().map(value).collect();
            read(position, &Row(&values));
        }
        (position, changed) = (position + 1, changed + rows.rows_affected().unwrap_or(0));
    }
    Ok(changed)
}

async fn with_timeout<T>(step: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let outcome = tokio::time::timeout(TIMEOUT, step).await;
    Ok(outcome.map_err(|elapsed| anyhow!(elapsed).context("the database does not answer"))??)
}

/// Whether the database is at fault, and not the statement. After a failover, the old primary is read-only.
fn is_outage(error: &anyhow::Error) -> bool {
    let is_refusal = |error: &tokio_postgres::error::DbError| {
        error.parsed_severity() == Some(Severity::Error)
            && *error.code() != SqlState::READ_ONLY_SQL_TRANSACTION
    };
    let driver = error.downcast_ref::<tokio_postgres::Error>();
    error.is::<Elapsed>() || driver.is_some_and(|error| !error.as_db_error().is_some_and(is_refusal))
}

fn explain(error: PoolError) -> String {
    match error {
        PoolError::Backend(error) => format!("{:#}", anyhow!(error)),
        PoolError::Timeout(TimeoutType::Wait) => {
            format!("all {CONNECTIONS} connections to the database are busy")
        }
        _ => "the database does not answer".into(),
    }
}

fn type_of(param: &Param) -> Type {
    match param {
        Param::Int(_) => Type::INT8,
        Param::Text(_) | Param::Null => Type::TEXT,
        Param::Bytes(_) => Type::BYTEA,
    }
}

fn to_postgres<'a>(param: &Param<'a>) -> Box<dyn ToSql + Sync + 'a> {
    match *param {
        Param::Int(number) => Box::new(number),
        Param::Text(text) => Box::new(escaped(text)),
        Param::Bytes(bytes) => Box::new(bytes),
        Param::Null => Box::new(None::<&str>),
    }
}

/// PostgreSQL's text cannot hold NUL, which a client or a server may send.
fn escaped(text: &str) -> Cow<'_, str> {
    if text.contains('\0') || text.contains('\u{ffff}') {
        return text.replace('\u{ffff}', "\u{ffff}1").replace('\0', "\u{ffff}0").into();
    }
    text.into()
}

fn unescaped(text: &str) -> Cow<'_, str> {
    if text.contains('\u{ffff}') {
        return text.replace("\u{ffff}0", "\0").replace("\u{ffff}1", "\u{ffff}").into();
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn escaping_hides_nul_and_loses_nothing(text in "[01a\0\u{ffff}]{0,12}") {
            let stored = escaped(&text);
            prop_assert!(!stored.contains('\0'));
            prop_assert_eq!(&*unescaped(&stored), &text);
        }
    }
}
