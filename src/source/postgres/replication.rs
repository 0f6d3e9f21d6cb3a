//! A replication connection, on the wire protocol of `pgwire-replication`.
//!
//! That crate's own client queues messages by count, which wide rows turn into gigabytes, and has
//! TLS rules of its own. This session reads by bytes, with the TLS of the SQL connections.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use pgwire_replication::protocol::framing::{
    write_password_message, write_query, write_ssl_request, write_startup_message,
};
use pgwire_replication::protocol::{ErrorFields, parse_auth_request, unix_to_pg_timestamp};
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_postgres::config::{self, Host, SslMode};

use super::encoding::DISABLE_VALIDATION;
use super::socket::Unhurried;
use crate::config::Side;
use crate::endpoint::unreachable;
use crate::error::{Error, Result};
use crate::model::{Row, Value};
use crate::pg::{Address, Pool, SESSION, Server, server_error};
use crate::tasks::{Limit, within};

const PROTOCOL_3_0: i32 = 196_608;
pub const READ_BYTES: usize = 256 << 10;

/// `wal_sender_timeout` stays as short as the server has it, down to 8 s, since it is all that ends a
/// frozen reader, which blocks a shutdown. `tcp_user_timeout` would end one that a slow sink holds back.
const SET_TIMEOUTS: &str = "SELECT set_config('tcp_user_timeout', '0', false), set_config('wal_sender_timeout',
    greatest(coalesce(nullif(extract(epoch FROM current_setting('wal_sender_timeout')::interval), 0), 60), 8)::int || 's', false);";

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

pub struct Session {
    pub input: Input,
    pub output: Output,
}

pub struct Input {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub struct Output(WriteHalf<Box<dyn Socket>>);

fn broken(error: impl std::error::Error + 'static) -> Error {
    unreachable(Side::Source, &error)
}

pub fn garbled() -> Error {
    Error::transient(
        "UnexpectedAnswer",
        "The source sent a replication message that cannot be decoded",
    )
}

fn login_failed(cause: &str) -> Error {
    Error::refused(
        "LoginFailed",
        format!("The replication connection to the source failed: {cause}"),
        "Check the URL and the server's pg_hba.conf",
    )
}

impl Session {
    /// Connects to the very server that `pool` leads to.
    pub async fn connect(pool: &Pool, application: &str) -> Result<Self> {
        let config = &pool.address.config;
        let mut outcome = Err(garbled());
        for (index, host) in config.get_hosts().iter().enumerate() {
            let attempt = async {
                let mut session = Self::open(&pool.address, index, host, application).await?;
                let answer = session
                    .query(&format!(
                        "{} {SET_TIMEOUTS} {DISABLE_VALIDATION} {}",
                        *SESSION,
                        Server::QUERY
                    ))
                    .await?;
                let server = answer
                    .first()
                    .and_then(|json| serde_json::from_str(json).ok())
                    .ok_or_else(garbled)?;
                pool.require_same(&server).map(|()| session)
            };
            outcome = within(Limit::Quick, "source", attempt).await.flatten();
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn open(address: &Address, index: usize, host: &Host, application: &str) -> Result<Self> {
        let config = &address.config;
        let port =
            config.get_ports().get(index).or(config.get_ports().first()).copied().unwrap_or(5432);
        let (mut socket, binding) = match host {
            Host::Tcp(name) => {
                let reach =
                    config.get_hostaddrs().get(index).map_or(name.clone(), ToString::to_string);
                let socket = tokio::net::TcpStream::connect((reach, port)).await.map_err(broken)?;
                socket.set_nodelay(true).map_err(broken)?;
                secure(address, name, Unhurried::over(socket).map_err(broken)?).await?
            }
            Host::Unix(folder) => {
                let socket =
                    tokio::net::UnixStream::connect(folder.join(format!(".s.PGSQL.{port}")))
                        .await
                        .map_err(broken)?;
                (Box::new(socket) as Box<dyn Socket>, None)
            }
        };
        let user = config.get_user().unwrap_or_default();
        let mut parameters = vec![
            ("user", user),
            ("database", config.get_dbname().unwrap_or(user)),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", application),
        ];
        parameters.extend(config.get_options().map(|options| ("options", options)));
        write_startup_message(&mut socket, PROTOCOL_3_0, &parameters).await.map_err(broken)?;
        let mut session = Self::over(socket);
        session.log_in(config, binding).await?;
        Ok(session)
    }

    pub fn over(socket: Box<dyn Socket>) -> Self {
        let (input, output) = tokio::io::split(socket);
        Self { input: Input { socket: input, buffer: BytesMut::new() }, output: Output(output) }
    }

    async fn log_in(
        &mut self,
        config: &config::Config,
        mut binding: Option<Vec<u8>>,
    ) -> Result<()> {
        let password = config.get_password().unwrap_or_default();
        let must_bind = config.get_channel_binding() == config::ChannelBinding::Require;
        let (mut scram, mut bound) = (None, false);
        loop {
            let (tag, payload) = self.input.next().await?;
            let (code, data) = match tag {
                b'Z' => return Ok(()),
                b'R' => parse_auth_request(&payload).map_err(broken)?,
                _ => continue,
            };
            let mut reply = BytesMut::new();
            match (code, &mut scram) {
                (0 | 3 | 5, _) if must_bind && !bound => {
                    return Err(login_failed("the server did not use channel binding"));
                }
                (0, None) => {}
                (3, _) => write_password_message(&mut self.output.0, &[password, b"\0"].concat())
                    .await
                    .map_err(broken)?,
                (5, _) => {
                    let (user, salt) = (
                        config.get_user().unwrap_or_default(),
                        data.try_into().map_err(|_| garbled())?,
                    );
                    let hash = postgres_protocol::authentication::md5_hash(
                        user.as_bytes(),
                        password,
                        salt,
                    );
                    frontend::password_message(hash.as_bytes(), &mut reply).map_err(broken)?;
                }
                (10, _) => {
                    let offers_plus = data
                        .split(|&byte| byte == 0)
                        .any(|name| name == SCRAM_SHA_256_PLUS.as_bytes());
                    let (mechanism, channel) = match binding.take().filter(|_| offers_plus) {
                        Some(hash) => {
                            (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
                        }
                        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                    };
                    let exchange = ScramSha256::new(password, channel);
                    frontend::sasl_initial_response(mechanism, exchange.message(), &mut reply)
                        .map_err(broken)?;
                    scram = Some((exchange, mechanism));
                }
                (11, Some((exchange, _))) => {
                    exchange.update(data).map_err(broken)?;
                    frontend::sasl_response(exchange.message(), &mut reply).map_err(broken)?;
                }
                (12, Some((exchange, mechanism))) => {
                    exchange.finish(data).map_err(broken)?;
                    bound = *mechanism == SCRAM_SHA_256_PLUS;
                    scram = None;
                }
                _ => {
                    return Err(login_failed(
                        "the server asks for a method other than a password or a certificate",
                    ));
                }
            }
            self.output.send(&reply).await?;
        }
    }

    /// The values of the last row. The caller sets the time limit.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<String>> {
        write_query(&mut self.output.0, sql).await.map_err(broken)?;
        let mut values = Vec::new();
        loop {
            match self.input.next().await? {
                (b'D', row) => {
                    let text = |value| {
                        if let Value::Bytes(bytes) = value {
                            String::from_utf8_lossy(bytes).into()
                        } else {
                            String::new()
                        }
                    };
                    values = Row(row.get(2..).ok_or_else(garbled)?).values().map(text).collect();
                }
                // Ready for the next query, or streaming.
                (b'Z' | b'W', _) => return Ok(values),
                _ => {}
            }
        }
    }
}

/// Returns the socket to use, and the certificate's hash for channel binding.
async fn secure(
    address: &Address,
    host: &str,
    mut socket: impl Socket + 'static,
) -> Result<(Box<dyn Socket>, Option<Vec<u8>>)> {
    let mode = address.config.get_ssl_mode();
    if mode != SslMode::Disable {
        write_ssl_request(&mut socket).await.map_err(broken)?;
        if socket.read_u8().await.map_err(broken)? == b'S' {
            let name = rustls::pki_types::ServerName::try_from(host.to_owned()).map_err(broken)?;
            let socket = tokio_rustls::TlsConnector::from(address.tls.clone())
                .connect(name, socket)
                .await
                .map_err(broken)?;
            let certificate = socket.get_ref().1.peer_certificates().and_then(<[_]>::first);
            // The hash follows the certificate's own algorithm; with any but SHA-256 the login would fail.
            let binds = address.config.get_channel_binding() == config::ChannelBinding::Require;
            let hash = certificate
                .filter(|_| binds)
                .map(|certificate| <sha2::Sha256 as sha2::Digest>::digest(certificate).to_vec());
            return Ok((Box::new(socket), hash));
        }
        if mode != SslMode::Prefer {
            return Err(login_failed("the server does not offer TLS"));
        }
    }
    Ok((Box::new(socket), None))
}

impl Input {
    fn announced_length(&self) -> Option<usize> {
        Some(1 + u32::from_be_bytes(self.buffer.get(1..5)?.try_into().ok()?) as usize)
    }

    #[cfg(test)]
    pub fn room(&self) -> usize {
        self.buffer.capacity()
    }

    pub fn has_message(&self) -> bool {
        self.announced_length().is_some_and(|length| length <= self.buffer.len())
    }

    /// The next message that has already arrived. One that reports an error becomes that error.
    pub fn take(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(length) = self.announced_length().filter(|&length| length <= self.buffer.len())
        else {
            return Ok(None);
        };
        if length < 5 {
            return Err(garbled());
        }
        let tag = self.buffer[0];
        self.buffer.advance(5);
        let payload = self.buffer.split_to(length - 5).freeze();
        if length > 4 * READ_BYTES {
            // Let go of the room that one huge row needed.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        if tag == b'E' {
            let fields = ErrorFields::parse(&payload);
            return Err(server_error(
                Side::Source,
                &fields.code.unwrap_or_default(),
                &fields.message.unwrap_or_default(),
            ));
        }
        Ok(Some((tag, payload)))
    }

    /// Returns how many bytes came.
    pub async fn receive(&mut self) -> Result<usize> {
        let missing = self.announced_length().unwrap_or(0).saturating_sub(self.buffer.len());
        // A huge row gets just the room that it needs, since growing would double it. It must first
        // show its start: any four letters from a server that is not PostgreSQL announce a gigabyte.
        let huge = missing > 0 && self.buffer.len() >= READ_BYTES;
        self.buffer.reserve(if huge { missing } else { READ_BYTES });
        match self.socket.read_buf(&mut self.buffer).await.map_err(broken)? {
            0 => {
                Err(Error::transient("Unreachable", "The source closed the replication connection"))
            }
            count => Ok(count),
        }
    }

    async fn next(&mut self) -> Result<(u8, Bytes)> {
        loop {
            match self.take()? {
                Some(message) => return Ok(message),
                None => self.receive().await?,
            };
        }
    }
}

impl Output {
    async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).await.and(self.0.flush().await).map_err(broken)
    }

    /// Reports no flush position, so the slot stays where it is.
    pub async fn report(&mut self, confirmed: u64, ask_reply: bool) -> Result<()> {
        let mut messages = BytesMut::new();
        encode_status(confirmed, 0, ask_reply, &mut messages);
        within(Limit::Bulk, "source", self.send(&messages)).await?
    }

    /// Moves the slot, and resets the flush position in the same write.
    pub async fn confirm_position(&mut self, confirmed: u64) -> Result<()> {
        let mut messages = BytesMut::new();
        encode_status(confirmed, confirmed, false, &mut messages);
        encode_status(confirmed, 0, false, &mut messages);
        within(Limit::Bulk, "source", self.send(&messages)).await?
    }

    pub async fn say_goodbye(&mut self) -> Result<()> {
        let mut message = BytesMut::new();
        frontend::terminate(&mut message);
        self.send(&message).await
    }
}

/// A standby status update. The library's encoder cannot give `flushed` a value of its own.
fn encode_status(applied: u64, flushed: u64, ask_reply: bool, out: &mut BytesMut) {
    let mut status = BytesMut::new();
    status.put_u8(b'r');
    status.put_u64(applied);
    status.put_u64(flushed);
    status.put_u64(applied);
    status.put_i64(unix_to_pg_timestamp(jiff::Timestamp::now().as_microsecond()));
    status.put_u8(ask_reply.into());
    frontend::CopyData::new(status).expect("34 bytes fit in a message").write(out);
}
