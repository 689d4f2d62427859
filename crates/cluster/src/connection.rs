//! One connection to the database. Every request is one statement, with JSON in and out.

use std::{future::poll_fn, time::Duration};

use ostler_core::{Context, Error, ErrorKind, Result};
use ostler_meter::explain;
use serde::de::DeserializeOwned;
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage, error::SqlState, types::Type};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::Address;

/// Each is run once, in order, and sets `ostler.cluster.version`. Released ones are never edited.
const SCHEMA: [&str; 1] = [include_str!("schema/1.sql")];
/// "ostler" in ASCII.
const SCHEMA_LOCK: i64 = 0x6f73_746c_6572;
pub const PATIENCE: Duration = Duration::from_secs(5);

pub enum Notice<'a> {
    /// This pool has changed, or a node is waiting for a slice of it.
    Pool(&'a str),
    Closed,
}

pub struct Connection {
    client: Client,
    address: Address,
    /// Tells this database from any other.
    pub cluster: String,
    _reader: AbortOnDropHandle<()>,
}

async fn within<T>(
    patience: Duration,
    address: &Address,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    match tokio::time::timeout(patience, work).await {
        Ok(Ok(done)) => Ok(done),
        Ok(Err(error)) => Err(match error.as_db_error() {
            Some(said)
                if said.code() == &SqlState::INVALID_PARAMETER_VALUE && said.message().starts_with("time zone") =>
            {
                ErrorKind::Usage.error(said.message()).hint("give a name such as Europe/Paris")
            }
            Some(said) => address.failure(said.message()),
            None => address.failure(explain(&error)),
        }),
        Err(_) => Err(address.failure(format!("it has not answered for {} s", patience.as_secs()))),
    }
}

/// The cluster's id and the schema's version, which is 0 in an empty database.
async fn version(client: &Client) -> Result<(String, usize), tokio_postgres::Error> {
    let read = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some((row.get(0)?.to_owned(), row.get(1)?.parse().ok()?)),
        _ => None,
    };
    match client.simple_query("LISTEN ostler; SELECT id, version FROM ostler.cluster").await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(Default::default()),
        found => Ok(found?.iter().find_map(read).unwrap_or_default()),
    }
}

/// A step that another node has just taken fails here, and changes nothing.
async fn migrate(client: &Client) -> Result<(String, usize), tokio_postgres::Error> {
    let mut found = version(client).await?;
    while let Some(step) = SCHEMA.get(found.1) {
        let taken = client.batch_execute(&format!("SELECT pg_advisory_xact_lock({SCHEMA_LOCK}); {step}")).await;
        let before = std::mem::replace(&mut found, version(client).await?);
        if found == before {
            taken?;
        }
    }
    Ok(found)
}

impl Connection {
    /// Brings the schema up to date.
    pub async fn open(address: &Address, hear: impl Fn(Notice<'_>) + Send + 'static) -> Result<Self> {
        let copy = address.clone();
        let tls = tokio::task::spawn_blocking(move || copy.tls()).await.cannot("set up TLS")??;
        let (client, mut link) = within(PATIENCE, address, address.config.connect(MakeRustlsConnect::new(tls))).await?;
        let _reader = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| link.poll_message(context)).await {
                if let AsyncMessage::Notification(notice) = message {
                    hear(Notice::Pool(notice.payload()));
                }
            }
            hear(Notice::Closed);
        }));
        let (cluster, version) = within(PATIENCE, address, migrate(&client)).await?;
        if version > SCHEMA.len() {
            return Err(address.failure("a newer Ostler has changed its schema").hint("upgrade this node"));
        }
        Ok(Self { client, address: address.clone(), cluster, _reader })
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// `sql` finds the input in `$1` as text, and selects rows of one text column.
    pub async fn rows<T: DeserializeOwned>(
        &self,
        sql: &str,
        input: &serde_json::Value,
        patience: Duration,
    ) -> Result<Vec<T>> {
        // PostgreSQL has no NUL in text, and an agent may put one in a model's name.
        let input = input.to_string().replace(r"\\", r"\u005c").replace(r"\u0000", r"\u2400");
        let rows = within(patience, &self.address, self.client.query_typed(sql, &[(&input, Type::TEXT)])).await?;
        let read = |row: &tokio_postgres::Row| {
            let text: Option<&str> = row.try_get(0).map_err(Error::failed)?;
            serde_json::from_str(text.unwrap_or("null")).map_err(Error::failed)
        };
        rows.iter().map(read).collect::<Result<_>>().cannot("read the database's answer")
    }

    pub async fn one<T: DeserializeOwned>(&self, sql: &str, input: &serde_json::Value) -> Result<Option<T>> {
        Ok(self.rows(sql, input, PATIENCE).await?.pop().flatten())
    }
}
