//! A server's kind and settings, as they were when the source connected.

use std::collections::HashMap;
use std::time::Duration;

use super::client::Pool;
use super::place::Scheme;
use crate::error::{Error, Result};
use crate::retention::Limits;

const VARIABLES: &[&str] = &[
    "aurora_version",
    "basedir",
    "binlog_expire_logs_auto_purge",
    "binlog_expire_logs_seconds",
    "binlog_format",
    "binlog_row_image",
    "binlog_row_metadata",
    "binlog_space_limit",
    "expire_logs_days",
    "gtid_mode",
    "innodb_flush_log_at_trx_commit",
    "innodb_native_foreign_keys",
    "log_bin",
    "log_replica_updates",
    "log_slave_updates",
    "lower_case_table_names",
    "max_binlog_total_size",
    "server_id",
    "sync_binlog",
    "version",
];

pub struct Server {
    pub scheme: Scheme,
    /// `user@host`, as grants name it.
    pub account: String,
    variables: HashMap<String, String>,
}

impl Server {
    pub async fn of(pool: &Pool) -> Result<Self> {
        let account = pool.one("SELECT CURRENT_USER()").await?;
        Ok(Self { account, ..Self::new(pool.show("VARIABLES", VARIABLES).await?) })
    }

    fn new(variables: HashMap<String, String>) -> Self {
        let mut server = Self { scheme: Scheme::File, account: String::new(), variables };
        if server.get("version").contains("MariaDB") {
            server.scheme = Scheme::Domains;
        } else if server.get("gtid_mode") == "ON" {
            server.scheme = Scheme::Set;
        }
        server
    }

    /// Empty if the server has no such variable.
    pub fn get(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn has_id(&self, id: u32) -> bool {
        self.get("server_id").parse() == Ok(id)
    }

    pub fn is_mariadb(&self) -> bool {
        self.scheme == Scheme::Domains
    }

    pub fn is_rds(&self) -> bool {
        self.get("basedir").starts_with("/rdsdbbin") || !self.get("aurora_version").is_empty()
    }

    pub fn ignores_case(&self) -> bool {
        self.get("lower_case_table_names") != "0"
    }

    /// Since 9.6 MySQL can log the rows that a foreign key deletes or updates.
    pub fn logs_cascades(&self) -> bool {
        self.get("innodb_native_foreign_keys") == "OFF"
    }

    /// Whether the binlog and InnoDB both keep every commit through a crash of the host.
    pub fn has_durable_commits(&self) -> bool {
        self.get("sync_binlog") == "1"
            && ["1", "3"].contains(&self.get("innodb_flush_log_at_trx_commit"))
    }

    pub fn version(&self) -> [u32; 3] {
        let mut numbers = self.get("version").split(['.', '-']).map(|it| it.parse().unwrap_or(0));
        std::array::from_fn(|_| numbers.next().unwrap_or(0))
    }

    pub fn require_log(&self) -> Result<()> {
        if self.get("log_bin") == "ON" {
            return Ok(());
        }
        let remedy = "Start the server with log_bin set; on RDS, turn automated backups on";
        Err(Error::refused("BinlogOff", "The source keeps no binary log", remedy))
    }

    /// For a position at the very end of the log.
    pub fn limits(&self) -> Limits {
        let number = |name| self.get(name).parse::<f64>().ok().filter(|&it| it > 0.0);
        let first_set =
            |names: [&'static str; 2]| names.into_iter().find_map(|it| Some((it, number(it)?)));
        let expiry = first_set(["binlog_expire_logs_seconds", "expire_logs_days"]);
        let size = first_set(["max_binlog_total_size", "binlog_space_limit"]);
        let purges = self.get("binlog_expire_logs_auto_purge") != "OFF";
        let by_time = match expiry {
            _ if !purges => "binlog_expire_logs_auto_purge = OFF".to_owned(),
            Some((name, value)) => format!("{name} = {value}"),
            None => "binlog_expire_logs_seconds = 0".to_owned(),
        };
        let by_size = size.map(|(name, bytes)| format!(", {name} = {bytes}")).unwrap_or_default();
        let seconds =
            |(name, value)| if name == "expire_logs_days" { value * 86_400.0 } else { value };
        Limits {
            period: expiry.filter(|_| purges).map(|it| Duration::from_secs(seconds(it) as u64)),
            bytes_left: size.map(|(_, bytes)| bytes as u64),
            settings: by_time + &by_size,
            time_fix: "binlog_expire_logs_seconds = {} * 60",
            size_fix: "binlog_space_limit = {} * 1048576",
            ..Limits::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_that_purges_is_a_limit() {
        let limits = |variables: &[(&str, &str)]| {
            let variables = variables.iter().map(|&(name, it)| (name.to_owned(), it.to_owned()));
            let limits = Server::new(variables.collect()).limits();
            (limits.period.map(|period| period.as_secs()), limits.bytes_left)
        };
        let expiry = ("binlog_expire_logs_seconds", "600");
        assert_eq!(limits(&[expiry, ("expire_logs_days", "0")]), (Some(600), None));
        assert_eq!(limits(&[(expiry.0, "0"), ("expire_logs_days", "0.5")]), (Some(43_200), None));
        assert_eq!(limits(&[expiry, ("binlog_expire_logs_auto_purge", "OFF")]), (None, None));
        assert_eq!(limits(&[("max_binlog_total_size", "4096")]), (None, Some(4096)));
    }
}
