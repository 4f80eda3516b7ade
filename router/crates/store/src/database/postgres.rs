//! The PostgreSQL backend: a pool of async connections behind a blocking interface.
//!
//! Once the database is found to be unreachable, every statement fails immediately while one background task tries
//! to reconnect. An outage therefore does not slow down the work that can do without the database.

mod tls;

use std::{borrow::Cow, pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use deadpool_postgres::{Manager, Object, Pool, PoolError, Runtime, TimeoutType};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{runtime::Handle, time::error::Elapsed};
use tokio_postgres::{
    error::{Severity, SqlState},
    types::{ToSql, Type},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolsift_config::PostgresUrl;

use super::{Availability, Database, NotSent, OnRow, Param, ResultRow};

const POOL_SIZE: usize = 8;
/// How long to wait for a database connection, or for the next row of a result.
const TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);
/// The most statements of a batch that are sent to the database before their results have been read.
const MAX_STATEMENTS_IN_FLIGHT: usize = 256;
/// The SQL that starts a transaction. If a replica hangs in the transaction, the idle timeout releases its locks
/// before the statements of other replicas time out.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '3s'";

pub struct Postgres {
    connections: Arc<Connections>,
    /// The connection of the open transaction. Only the handle that is passed to a transaction's body has one.
    transaction: Option<Arc<Object>>,
}

struct Connections {
    pool: Pool,
    availability: Arc<Availability>,
    /// The tokio runtime that drives the connections. The store has its own runtime, because a caller may be
    /// blocking the main runtime while the caller waits for a result.
    runtime: Handle,
    _stop_runtime: DropGuard,
}

impl Postgres {
    /// Creates the connection pool, and checks that one connection can be opened.
    pub fn connect(address: &PostgresUrl) -> Result<Self> {
        let (config, tls_settings) = address.resolve(&toolsift_platform::environment())?;
        let pool = Pool::builder(Manager::new(config, tls::connector(&tls_settings)?))
            .max_size(POOL_SIZE)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(TIMEOUT))
            .wait_timeout(Some(TIMEOUT))
            .build()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let stop = CancellationToken::new();
        let connections = Connections {
            pool,
            availability: Arc::default(),
            runtime: runtime.handle().clone(),
            _stop_runtime: stop.clone().drop_guard(),
        };
        std::thread::spawn(move || runtime.block_on(stop.cancelled()));
        drop(connections.block_on(connections.pool.get()).map_err(|error| anyhow!(describe(error)))?);
        Ok(Self { connections: Arc::new(connections), transaction: None })
    }

    pub(super) fn run(&self, sql: &str, sets: &[&[Param]], on_row: OnRow) -> Result<u64> {
        let mut work =
            |connection: &Arc<Object>| self.connections.block_on(pipeline(connection, sql, sets, on_row));
        match &self.transaction {
            Some(connection) => work(connection),
            None => self.connections.with_connection(work),
        }
    }

    pub(super) fn transaction<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        self.connections.with_connection(|connection| {
            let execute = |sql| self.connections.block_on(with_timeout(connection.batch_execute(sql)));
            execute(BEGIN)?;
            let handle =
                Self { connections: self.connections.clone(), transaction: Some(connection.clone()) };
            let value = work(&Database::Postgres(handle))?;
            execute("COMMIT").map(|()| value)
        })
    }

    pub(super) fn availability(&self) -> &Availability {
        &self.connections.availability
    }
}

impl Connections {
    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let _context = self.runtime.enter();
        // Tokio never refills its cooperative budget inside this executor, so a constrained future would stall.
        futures::executor::block_on(tokio::task::coop::unconstrained(work))
    }

    /// Runs `work` on a pooled connection, and marks the database as down if an error shows an outage.
    fn with_connection<T>(&self, work: impl FnOnce(&Arc<Object>) -> Result<T>) -> Result<T> {
        self.availability.check()?;
        let connection = self.block_on(self.pool.get()).map(Arc::new).map_err(|error| {
            let is_busy = matches!(error, PoolError::Timeout(TimeoutType::Wait));
            let reason = describe(error);
            if !is_busy {
                self.start_outage(reason.clone());
            }
            NotSent(reason)
        })?;
        work(&connection).inspect_err(|error| {
            // Closing the connection rolls back any transaction that the error left open.
            drop(Arc::into_inner(connection).map(Object::take));
            if is_outage(error) {
                self.start_outage(format!("{error:#}"));
            }
        })
    }

    /// Marks the database as down, and starts a task that reconnects. Does nothing during an outage.
    fn start_outage(&self, reason: String) {
        if self.availability.mark_down(reason) {
            self.runtime.spawn(reconnect(self.pool.clone(), self.availability.clone()));
        }
    }
}

/// Tries to open a fresh connection until that succeeds, and then marks the database as up.
async fn reconnect(pool: Pool, availability: Arc<Availability>) {
    loop {
        pool.retain(|_, _| false);
        if pool.get().await.is_ok() {
            return availability.mark_up();
        }
        tokio::time::sleep(RECONNECT_INTERVAL).await;
    }
}

/// Sends `sql` once for each parameter set without waiting for earlier results. Returns how many rows changed.
async fn pipeline(connection: &Object, sql: &str, sets: &[&[Param<'_>]], on_row: OnRow<'_>) -> Result<u64> {
    // Named prepared statements are avoided, because PgBouncer may route the next statement to another session.
    let queries = sets.iter().map(|set| connection.query_typed_raw(sql, set.iter().map(to_postgres)));
    let mut results = stream::iter(queries).buffered(MAX_STATEMENTS_IN_FLIGHT);
    let mut index = 0;
    let mut changed = 0;
    while let Some(rows) = with_timeout(results.try_next()).await? {
        let mut rows = pin!(rows);
        while let Some(row) = with_timeout(rows.try_next()).await? {
            let texts: Vec<_> = (0..row.len()).map(|column| row.try_get(column).ok().map(unescape)).collect();
            let value = |column: usize| match (&texts[column], row.try_get(column)) {
                (Some(text), _) => Param::Text(text),
                (_, Ok(number)) => Param::Int(number),
                _ => row.try_get(column).map_or(Param::Null, Param::Bytes),
            };
            on_row(index, &ResultRow(&Vec::from_iter((0..row.len()).map(value))));
        }
        index += 1;
        changed += rows.rows_affected().unwrap_or(0);
    }
    Ok(changed)
}

async fn with_timeout<T>(step: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let result = tokio::time::timeout(TIMEOUT, step).await;
    Ok(result.map_err(|elapsed| anyhow!(elapsed).context("the database does not answer"))??)
}

/// Returns true if `error` means that the database is unavailable, and not that one statement was rejected. A
/// read-only error counts as an outage, because the old primary is read-only after a failover.
fn is_outage(error: &anyhow::Error) -> bool {
    let is_rejection = |error: &tokio_postgres::error::DbError| {
        error.parsed_severity() == Some(Severity::Error)
            && *error.code() != SqlState::READ_ONLY_SQL_TRANSACTION
    };
    let driver_error = error.downcast_ref::<tokio_postgres::Error>();
    error.is::<Elapsed>() || driver_error.is_some_and(|error| !error.as_db_error().is_some_and(is_rejection))
}

fn describe(error: PoolError) -> String {
    match error {
        PoolError::Backend(error) => format!("{:#}", anyhow!(error)),
        PoolError::Timeout(TimeoutType::Wait) => {
            format!("all {POOL_SIZE} connections to the database are busy")
        }
        _ => "the database does not answer".into(),
    }
}

fn to_postgres<'a>(param: &Param<'a>) -> (Box<dyn ToSql + Sync + 'a>, Type) {
    match *param {
        Param::Int(number) => (Box::new(number), Type::INT8),
        Param::Text(text) => (Box::new(escape(text)), Type::TEXT),
        Param::Bytes(bytes) => (Box::new(bytes), Type::BYTEA),
        Param::Null => (Box::new(None::<&str>), Type::TEXT),
    }
}

/// Escapes NUL characters, which clients and servers may send but PostgreSQL's TEXT cannot hold. The escape
/// character is U+FFFF.
fn escape(text: &str) -> Cow<'_, str> {
    if text.contains('\0') || text.contains('\u{ffff}') {
        return text.replace('\u{ffff}', "\u{ffff}1").replace('\0', "\u{ffff}0").into();
    }
    text.into()
}

fn unescape(text: &str) -> Cow<'_, str> {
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
        fn escaping_removes_nul_and_is_reversible(text in "[01a\0\u{ffff}]{0,12}") {
            let stored = escape(&text);
            prop_assert!(!stored.contains('\0'));
            prop_assert_eq!(&*unescape(&stored), &text);
        }
    }
}
