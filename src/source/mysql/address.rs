//! A `mysql://` URL, with the TLS parameters of MySQL's own client.

use std::path::PathBuf;
use std::time::Duration;

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use url::{Host, Url};

use crate::endpoint::{Endpoint, Verify, decode_url_part};
use crate::error::Result;

const EXAMPLE: &str = "mysql://user:password@host:3306/database?ssl-mode=VERIFY_IDENTITY";
/// The protocol's limit. An event can be larger than the server's `max_allowed_packet`.
const LARGEST_PACKET: usize = 1 << 30;

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Address {
    pub options: OptsBuilder,
    /// Where a table is whose name has no database.
    pub database: Option<String>,
    /// A server that offers no TLS may be spoken to without.
    pub is_tls_optional: bool,
}

impl Address {
    pub fn new(mut endpoint: Endpoint) -> Result<Self> {
        let url = Url::parse(&endpoint.url)
            .ok()
            .filter(|url| ["mysql", "mariadb"].contains(&url.scheme()) && url.fragment().is_none())
            .ok_or_else(|| endpoint.bad_url("it is not a mysql:// URL", EXAMPLE))?;
        let mut mode = None;
        for (name, value) in url.query_pairs() {
            let path = || Some(PathBuf::from(&*value));
            match &*name.to_lowercase().replace(['-', '_'], "") {
                "sslmode" => mode = Some(value.to_uppercase().replace('-', "_")),
                "sslca" => endpoint.ca = endpoint.ca.or_else(path),
                "sslcert" => endpoint.certificate = endpoint.certificate.or_else(path),
                "sslkey" => endpoint.key = endpoint.key.or_else(path),
                _ => {
                    let cause =
                        "it has a parameter other than ssl-mode, ssl-ca, ssl-cert and ssl-key";
                    return Err(endpoint.bad_url(cause, EXAMPLE));
                }
            }
        }
        let bad = |cause| endpoint.bad_url(cause, EXAMPLE);
        let verify = match (mode.as_deref(), endpoint.ca.is_some()) {
            // The driver cannot verify an issuer without the host.
            (Some("VERIFY_CA" | "VERIFY_IDENTITY"), _)
            | (None | Some("REQUIRED" | "PREFERRED"), true) => Some(Verify::IssuerAndHost),
            (None | Some("REQUIRED" | "PREFERRED"), false) => Some(Verify::Nothing),
            (Some("DISABLED"), false) => None,
            (Some("DISABLED"), true) => {
                return Err(bad("it has ssl-mode=DISABLED, yet a CA is given"));
            }
            (Some(_), _) => return Err(bad("its ssl-mode is not one of MySQL's")),
        };
        let user = endpoint.username.clone().unwrap_or_else(|| decode_url_part(url.username()));
        let host = match url.host().filter(|_| !user.is_empty()) {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(bad("it needs a host and a user")),
        };
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(url.port().unwrap_or(3306))
            .user(Some(user))
            .pass(endpoint.password.clone().or_else(|| url.password().map(decode_url_part)))
            .ssl_opts(verify.map(|verify| tls(&endpoint, verify)).transpose()?)
            .prefer_socket(false)
            .stmt_cache_size(0)
            .max_allowed_packet(Some(LARGEST_PACKET))
            // As the session sets it. Otherwise the driver queries it, under the server's own timeouts.
            .wait_timeout(Some(86_400))
            .tcp_keepalive(Some(Duration::from_secs(20)))
            .connect_attribute("program_name", "tidemark");
        let database = Some(decode_url_part(url.path().trim_start_matches('/')));
        Ok(Self {
            options,
            database: database.filter(|name| !name.is_empty()),
            is_tls_optional: verify == Some(Verify::Nothing) && mode.as_deref() != Some("REQUIRED"),
        })
    }
}

fn tls(endpoint: &Endpoint, verify: Verify) -> Result<SslOpts> {
    // The driver reads the files itself, and says less about a bad one.
    endpoint.tls(verify)?;
    let identity = endpoint.certificate.clone().zip(endpoint.key.clone());
    Ok(SslOpts::default()
        .with_root_certs(endpoint.ca.iter().cloned().map(Into::into).collect())
        .with_disable_built_in_roots(endpoint.ca.is_some())
        .with_client_identity(
            identity.map(|(cert, key)| ClientIdentity::new(cert.into(), key.into())),
        )
        .with_danger_accept_invalid_certs(verify == Verify::Nothing))
}

#[cfg(test)]
mod tests {
    use mysql_async::Opts;

    use super::*;
    use crate::fuzz;

    #[test]
    fn a_url_is_read_as_the_mysql_client_reads_it() {
        let address = Address::new(fuzz::endpoint("mysql://a%40b:p%2Fw@[::1]/my%20shop")).unwrap();
        let options = Opts::from(address.options);
        assert_eq!((options.user(), options.pass()), (Some("a@b"), Some("p/w")));
        assert_eq!((options.ip_or_hostname(), options.tcp_port()), ("::1", 3306));
        assert_eq!((address.database.as_deref(), address.is_tls_optional), (Some("my shop"), true));
        let required = Address::new(fuzz::endpoint("mysql://a@h?ssl-mode=required")).unwrap();
        assert!(!required.is_tls_optional);
    }

    #[test]
    fn fuzzed_urls() {
        let sample = format!("mysql://app:{}@db:3306/shop?ssl-mode=VERIFY_CA", fuzz::PASSWORD);
        fuzz::text(500, &[sample], |url| {
            let refusal = Address::new(fuzz::endpoint(url)).err();
            assert!(!format!("{refusal:?}").contains(fuzz::PASSWORD));
            refusal.is_none()
        });
    }
}
