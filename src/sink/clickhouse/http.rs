//! ClickHouse's HTTP interface and its quoting.

use std::time::Duration;

use bytes::Bytes;
use clickhouse::query::BytesCursor;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;

use super::errors::{
    EARLIER_WRITE_LACKS_QUORUM, QUERY_ID_IN_USE, REPLICA_IS_BEHIND, Violation, classify, code,
    find_failed_view, garbled,
};
use super::settings::{IGNORED_PARAMETERS, ONE_BLOCK};
use crate::endpoint::{Endpoint, Verify, decode_url_part};
use crate::error::Result;
use crate::failpoint;
use crate::tasks::{Limit, within};

const EXAMPLE: &str = "https://user:password@host:8443/database";
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The body of an insert, in parts that are built only as they are sent.
pub trait Body: Sync {
    /// None: `index` is past the last part.
    fn get_part(&self, index: usize) -> Result<Option<Vec<Bytes>>>;
}

impl Body for Vec<Bytes> {
    fn get_part(&self, index: usize) -> Result<Option<Vec<Bytes>>> {
        Ok((index == 0).then(|| self.clone()))
    }
}

fn quote(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace('\\', "\\\\").replace(mark, &format!("\\{mark}")))
}

pub fn identifier(name: &str) -> String {
    quote(name, '`')
}

pub fn literal(text: &str) -> String {
    quote(text, '\'')
}

#[derive(Clone)]
pub struct Http {
    client: clickhouse::Client,
    pub database: String,
    pub user: String,
    pub cluster: Option<String>,
    /// The URL's `profile` parameter, until `override_settings` replaces it with its settings.
    pub profile: Option<String>,
}

impl Http {
    pub fn new(endpoint: Endpoint, cluster: Option<String>) -> Result<Self> {
        let url = url::Url::parse(&endpoint.url)
            .map_err(|error| endpoint.bad_url(&error.to_string(), EXAMPLE))?;
        match url.scheme() {
            "https" => {}
            "http" if endpoint.ca.is_none() => {}
            "http" => {
                return Err(endpoint.bad_url("it starts with http://, yet a CA is given", EXAMPLE));
            }
            _ => {
                return Err(endpoint.bad_url("it does not start with http:// or https://", EXAMPLE));
            }
        }
        if url.fragment().is_some()
            || url.path().contains('@')
            || url.query().is_some_and(|query| query.contains('@'))
        {
            return Err(endpoint.bad_url("its password has a bare /, ? or #", EXAMPLE));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(Limit::Quick.into()));
        tcp.set_keepalive(Some(Duration::from_secs(20)));
        let tls = endpoint.tls(Verify::IssuerAndHost)?;
        let connector = hyper_rustls::HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        // The server closes an idle connection after three seconds.
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_idle_timeout(Duration::from_secs(2))
            .build(connector);
        let mut client =
            clickhouse::Client::with_http_client(pool).with_url(url.origin().ascii_serialization());

        let mut user = decode_url_part(url.username());
        let mut password = url.password().map(decode_url_part).unwrap_or_default();
        let mut database = decode_url_part(url.path().trim_matches('/'));
        let mut profile = None;
        for (name, value) in url.query_pairs() {
            match &*name {
                "user" => user = value.into(),
                "password" => password = value.into(),
                "database" => database = value.into(),
                "profile" => profile = Some(value.into()),
                name if IGNORED_PARAMETERS.contains(&name) => {}
                _ => client.set_setting(name, value).map_or((), drop),
            }
        }
        let or_default = |name: String| if name.is_empty() { "default".to_owned() } else { name };
        let user = or_default(endpoint.username.unwrap_or(user));
        let client = client.with_user(&user).with_password(endpoint.password.unwrap_or(password));
        Ok(Self { client, database: or_default(database), user, cluster, profile })
    }

    pub fn with_settings<'a>(
        &self,
        settings: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut http = self.clone();
        for (name, value) in settings {
            http.client.set_setting(name, value);
        }
        http
    }

    /// For statements that hold no row value.
    pub async fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        // The statement names its format, so that an answer is readable if a proxy drops parameters.
        // CHECK GRANT takes no such clause.
        let clause = if sql.starts_with("CHECK GRANT") { "" } else { " FORMAT JSONCompactEachRow" };
        let sql = format!("{sql}{clause}");
        let answer = despite(&[REPLICA_IS_BEHIND], || async {
            build_query(&self.client, &sql).fetch_bytes("JSONCompactEachRow")?.collect().await
        });
        let answer =
            within(Limit::Bulk, "sink", answer).await?.map_err(|error| classify(&error, true))?;
        serde_json::Deserializer::from_slice(&answer)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|_| garbled())
    }

    pub async fn has_database(&self, name: &str) -> Result<bool> {
        Ok(!self
            .rows::<[u8; 1]>(&format!(
                "SELECT 1 FROM system.databases WHERE name = {}",
                literal(name)
            ))
            .await?
            .is_empty())
    }

    pub async fn alter(&self, sql: &str) -> Result<()> {
        let quotable = !sql.contains("unhex(");
        within(
            Limit::Long,
            "sink",
            build_query(&self.client, sql).with_setting("wait_end_of_query", "1").execute(),
        )
        .await?
        .map_err(|error| classify(&error, quotable))?;
        failpoint::pass("after-ddl");
        Ok(())
    }

    pub fn row_binary(&self, sql: &str) -> Result<BytesCursor> {
        let query = build_query(&self.client, &format!("{sql} FORMAT RowBinary"));
        query.fetch_bytes("RowBinary").map_err(|error| classify(&error, false))
    }

    fn with_id(&self, query_id: &str) -> clickhouse::Client {
        self.client
            .clone()
            .with_setting("query_id", query_id)
            .with_setting("replace_running_query", "0")
    }

    /// Runs a statement under `query_id`, once no other has that id.
    pub async fn exclusively(&self, query_id: &str, sql: &str) -> Result<()> {
        let client = self.with_id(query_id).with_setting("wait_end_of_query", "1");
        let attempts = async {
            loop {
                match build_query(&client, sql).execute().await {
                    Err(error) if self.had_no_effect(&error, query_id) => {}
                    outcome => return outcome,
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        };
        within(Limit::Long, "sink", attempts).await?.map_err(|error| classify(&error, false))
    }

    /// As `exclusively`, for `INSERT INTO <table> <clause>` with `body` as one block. A table with a
    /// deduplication window ignores a repeat of `token`, as from a proxy that resends the request.
    pub async fn insert(
        &self,
        query_id: &str,
        table: &str,
        clause: &str,
        token: Option<&str>,
        body: &dyn Body,
    ) -> Result<Result<(), Violation>> {
        let mut client = ONE_BLOCK
            .into_iter()
            .fold(self.with_id(query_id), |client, (name, value)| client.with_setting(name, value));
        if let Some(token) = token {
            client.set_setting("insert_deduplicate", "1");
            client.set_setting("insert_deduplication_token", token);
        }
        // The server joins the URL's `query` and the body. The clause grows with the number of
        // columns, and a URL is limited to a few KiB by proxies.
        let head = format!("INSERT INTO {table}");
        let clause = Bytes::from(format!("{clause}\n"));
        if let Some(size) = get_max_query_size(head.len() + clause.len()) {
            client.set_setting("max_query_size", size);
        }
        let attempts = async {
            loop {
                match send_insert(&client, &head, &clause, body).await {
                    Ok(Err(error)) if self.had_no_effect(&error, query_id) => {}
                    outcome => return outcome,
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        };
        match within(Limit::Bulk, "sink", attempts).await?? {
            Ok(()) => Ok(Ok(())),
            Err(error) => Violation::of(&error).map(Err).ok_or_else(|| classify(&error, false)),
        }
    }

    /// Whether the server rejected a write before it began, so that it can be sent again. After any
    /// other error it may have landed, and only a new session can tell. A materialized view fails
    /// after the insert, and can do so with any code.
    fn had_no_effect(&self, error: &clickhouse::error::Error, query_id: &str) -> bool {
        let clickhouse::error::Error::BadResponse(text) = error else { return false };
        let is_rejection = match code(error) {
            Some(QUERY_ID_IN_USE) => text.contains(query_id),
            Some(REPLICA_IS_BEHIND | EARLIER_WRITE_LACKS_QUORUM) => self.cluster.is_some(),
            _ => false,
        };
        is_rejection && find_failed_view(text).is_none()
    }
}

/// The value of `max_query_size` for a statement of `length` bytes. None: any usual limit will do.
fn get_max_query_size(length: usize) -> Option<String> {
    (length > 8192).then(|| (length + 1024).to_string())
}

fn build_query(client: &clickhouse::Client, sql: &str) -> clickhouse::query::Query {
    let query = client.query_raw(sql);
    match get_max_query_size(sql.len()) {
        Some(size) => query.with_setting("max_query_size", size),
        None => query,
    }
}

/// The outer error is the body's. It aborts the request, and the server discards the partial block.
async fn send_insert(
    client: &clickhouse::Client,
    head: &str,
    clause: &Bytes,
    body: &dyn Body,
) -> Result<clickhouse::error::Result<()>> {
    let mut insert = client.insert_formatted_with(head);
    let mut prefix = Some(clause.clone());
    let mut index = 0;
    while let Some(chunks) = body.get_part(index)? {
        for chunk in prefix.take().into_iter().chain(chunks) {
            if let Err(error) = insert.send(chunk).await {
                return Ok(insert.end().await.and(Err(error)));
            }
        }
        index += 1;
    }
    Ok(insert.end().await)
}

/// Tries a read again after these errors, which pass in a moment.
async fn despite<T, F>(codes: &[u32], attempt: impl Fn() -> F) -> clickhouse::error::Result<T>
where
    F: Future<Output = clickhouse::error::Result<T>>,
{
    loop {
        match attempt().await {
            Err(error) if code(&error).is_some_and(|code| codes.contains(&code)) => {
                tokio::time::sleep(RETRY_INTERVAL).await
            }
            outcome => return outcome,
        }
    }
}
