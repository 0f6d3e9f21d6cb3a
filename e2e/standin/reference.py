"""What Tidemark and the stand-in use of SQL Server, as Microsoft's reference gives it.

Each entry names its page under docs/ in github.com/MicrosoftDocs/sql-docs, less `-transact-sql.md`, as of
commit 5937893c. Read the page before adding to an entry. The stand-in refuses a statement that uses
anything unlisted, and test_reference.py looks for the same in the source. All of it is in SQL Server 2016,
unless its note says otherwise.
"""

from typing import NamedTuple

SYSNAME = "nvarchar(128)"
VIEWS = "relational-databases/system-catalog-views/"
DYNAMIC_VIEWS = "relational-databases/system-dynamic-management-views/"
TABLES = "relational-databases/system-tables/"
PROCEDURES = "relational-databases/system-stored-procedures/"
FUNCTIONS_OF_T_SQL = "t-sql/functions/"
FUNCTIONS_OF_SYSTEM = "relational-databases/system-functions/"
HIDDEN = "Has only the objects that the login holds some right on."


class Entry(NamedTuple):
    page: str
    types: str = ""
    """Of the columns that are used, or of a function's result. Empty for a function: as its first argument."""
    note: str = ""
    """The rights that it takes, and when it gives NULL."""

    @property
    def columns(self) -> dict[str, str]:
        return dict(column.split() for column in self.types.replace("sysname", SYSNAME).split(";") if column)


_CATALOG = {
    "sys.databases": Entry(
        VIEWS + "sys-databases",
        """name sysname; database_id int; snapshot_isolation_state tinyint; is_cdc_enabled bit; collation_name sysname;
        create_date datetime""",
        "A login always sees tempdb and the database that it is connected to. Only snapshot state 1 allows snapshots."
        " The create_date of tempdb changes with each restart.",
    ),
    "sys.database_recovery_status": Entry(
        VIEWS + "sys-database-recovery-status",
        "database_id int; family_guid uniqueidentifier; recovery_fork_guid uniqueidentifier",
        "No row but for the owner or with VIEW ANY DATABASE. NULL while offline. Not listed for Azure SQL Database.",
    ),
    "sys.change_tracking_databases": Entry(
        VIEWS + "change-tracking-catalog-views-sys-change-tracking-databases",
        "database_id int; is_auto_cleanup_on bit; retention_period int; retention_period_units tinyint",
        "No row while tracking is off. Rights as for sys.databases. The units 1, 2 and 3 are minutes, hours and days.",
    ),
    "sys.change_tracking_tables": Entry(
        VIEWS + "change-tracking-catalog-views-sys-change-tracking-tables",
        "object_id int; begin_version bigint; min_valid_version bigint",
        f"A truncate resets begin_version. {HIDDEN}",
    ),
    "sys.internal_tables": Entry(
        VIEWS + "sys-internal-tables",
        "parent_id int; internal_type tinyint; create_date datetime",
        f"Type 209 holds the tracked changes of parent_id. create_date is from sys.objects. {HIDDEN}",
    ),
    "sys.tables": Entry(
        VIEWS + "sys-tables",
        "name sysname; object_id int; schema_id int; modify_date datetime; max_column_id_used int",
        f"All but the last are from sys.objects. modify_date moves with ALTER, and with any index. {HIDDEN}",
    ),
    "sys.columns": Entry(
        VIEWS + "sys-columns",
        """object_id int; name sysname; column_id int; system_type_id tinyint; user_type_id int; max_length smallint;
        precision tinyint; scale tinyint; collation_name sysname; is_nullable bit; is_computed bit;
        default_object_id int; is_column_set bit; is_masked bit; encryption_type int; is_sparse bit""",
        f"max_length is in bytes, and -1 for max. collation_name is NULL but for text. No default is 0. {HIDDEN}",
    ),
    "sys.indexes": Entry(
        VIEWS + "sys-indexes",
        """object_id int; index_id int; is_unique bit; is_primary_key bit; is_disabled bit; has_filter bit;
        is_hypothetical bit""",
        HIDDEN,
    ),
    "sys.index_columns": Entry(
        VIEWS + "sys-index-columns",
        "object_id int; index_id int; column_id int; key_ordinal tinyint",
        f"key_ordinal is 0 outside the key. {HIDDEN}",
    ),
    "sys.security_policies": Entry(
        VIEWS + "sys-security-policies", "object_id int; is_enabled bit", "No row without VIEW DEFINITION."
    ),
    "sys.security_predicates": Entry(
        VIEWS + "sys-security-predicates",
        "object_id int; target_object_id int; predicate_type int",
        "No row without VIEW DEFINITION. Type 0 is a filter.",
    ),
    "sys.dm_cdc_log_scan_sessions": Entry(
        DYNAMIC_VIEWS + "change-data-capture-sys-dm-cdc-log-scan-sessions",
        "session_id int; start_time datetime; end_time datetime; error_count int; tran_count bigint",
        "VIEW DATABASE STATE; from 2022, VIEW DATABASE PERFORMANCE STATE. Session 0 sums up the others."
        " end_time is NULL during a scan. Empty after a restart or a failover, and on a secondary.",
    ),
    "sys.dm_tran_commit_table": Entry(
        "relational-databases/system-dynamic-management-objects/change-tracking-sys-dm-tran-commit-table",
        "commit_ts bigint; commit_time datetime",
        "As of commit 2ab338d5. A row for each tracked commit; without VIEW SERVER STATE, only from the next"
        " CHECKPOINT. The page names no time zone.",
    ),
    "cdc.change_tables": Entry(
        TABLES + "cdc-change-tables",
        "object_id int; source_object_id int; capture_instance sysname; start_lsn binary(10); create_date datetime",
        "start_lsn is NULL until the floor is set. No page of the schema cdc names a right.",
    ),
    "cdc.captured_columns": Entry(
        TABLES + "cdc-captured-columns",
        "object_id int; column_name sysname; column_id int",
        "object_id is the change table's, and column_id the source table's.",
    ),
    "cdc.lsn_time_mapping": Entry(
        TABLES + "cdc-lsn-time-mapping",
        "start_lsn binary(10); tran_end_time datetime",
        "A row for each captured commit, and some for none. The page names no time zone.",
    ),
}
CATALOG = {name: entry.columns for name, entry in _CATALOG.items()}

CHANGE_TABLE = Entry(
    TABLES + "cdc-capture-instance-ct",
    "__$start_lsn binary(10); __$seqval binary(10); __$operation int; __$command_id int",
    "In 2016 __$command_id takes the update of KB 3030352. Old images may lack large objects; computed ones are NULL.",
).columns
CHANGETABLE = Entry(
    FUNCTIONS_OF_SYSTEM + "changetable",
    "sys_change_version bigint; sys_change_operation nchar(1)",
    "SELECT on the key, and VIEW CHANGE TRACKING. The version may be no expression; one too old gives too few rows.",
).columns
HELP_JOBS = Entry(
    PROCEDURES + "sys-sp-cdc-help-jobs",
    "job_type nvarchar(20); pollinginterval bigint; retention bigint",
    "db_owner. The interval is in seconds. The retention is in minutes, and valid only for the cleanup job.",
).columns

# But for the first, Tidemark only names these to a person.
OTHER_OBJECTS = {
    "sys.sp_cdc_help_jobs": Entry(PROCEDURES + "sys-sp-cdc-help-jobs", note="db_owner"),
    "sys.sp_cdc_enable_db": Entry(PROCEDURES + "sys-sp-cdc-enable-db", note="sysadmin"),
    "sys.sp_cdc_enable_table": Entry(PROCEDURES + "sys-sp-cdc-enable-table", note="db_owner. @role_name is required."),
    "sys.sp_cdc_add_job": Entry(PROCEDURES + "sys-sp-cdc-add-job", note="db_owner"),
    "sys.sp_cdc_start_job": Entry(PROCEDURES + "sys-sp-cdc-start-job", note="db_owner"),
    "sys.sp_cdc_change_job": Entry(PROCEDURES + "sys-sp-cdc-change-job", note="db_owner. Holds from the next start."),
    "sys.dm_cdc_errors": Entry(DYNAMIC_VIEWS + "change-data-capture-sys-dm-cdc-errors"),
    "sys.messages": Entry(VIEWS + "messages-for-errors-catalog-views-sys-messages"),
}

_FUNCTIONS = {
    "change_tracking_current_version": Entry(
        FUNCTIONS_OF_SYSTEM + "change-tracking-current-version", "bigint", "NULL while tracking is off."
    ),
    "change_tracking_min_valid_version": Entry(
        FUNCTIONS_OF_SYSTEM + "change-tracking-min-valid-version",
        "bigint",
        "NULL while tracking is off, for a wrong id, and for want of a right.",
    ),
    "checksum": Entry(
        FUNCTIONS_OF_T_SQL + "checksum", "int", "Equal for equal values. Refuses text, ntext, image and xml."
    ),
    "coalesce": Entry("t-sql/language-elements/coalesce"),
    "collationproperty": Entry(
        FUNCTIONS_OF_T_SQL + "collation-functions-collationproperty", "sql_variant", "CodePage is an int."
    ),
    "concat": Entry(
        FUNCTIONS_OF_T_SQL + "concat", "nvarchar(max)", "NULL counts as empty. At most 8,000 bytes, with no max in it."
    ),
    "count": Entry(FUNCTIONS_OF_T_SQL + "count", "int"),
    "databasepropertyex": Entry(
        FUNCTIONS_OF_T_SQL + "databasepropertyex",
        "sql_variant",
        "Updateability is READ_ONLY or READ_WRITE. NULL for want of a right.",
    ),
    "db_name": Entry(FUNCTIONS_OF_T_SQL + "db-name", SYSNAME),
    "getdate": Entry(FUNCTIONS_OF_T_SQL + "getdate", "datetime", "The server's local time, with no offset."),
    "getutcdate": Entry(FUNCTIONS_OF_T_SQL + "getutcdate", "datetime"),
    "has_perms_by_name": Entry(
        FUNCTIONS_OF_T_SQL + "has-perms-by-name",
        "int",
        "NULL for a permission that the server does not know. A column's name takes no brackets.",
    ),
    "is_member": Entry(FUNCTIONS_OF_T_SQL + "is-member", "int", "0 for dbo, and so for a sysadmin."),
    "max": Entry(FUNCTIONS_OF_T_SQL + "max", note="NULL with no rows."),
    "object_definition": Entry(
        FUNCTIONS_OF_T_SQL + "object-definition", "nvarchar(max)", "NULL without VIEW DEFINITION."
    ),
    "object_id": Entry(FUNCTIONS_OF_T_SQL + "object-id", "int", "NULL for an object that is absent or hidden."),
    "quotename": Entry(FUNCTIONS_OF_T_SQL + "quotename", "nvarchar(258)", "NULL past 128 characters."),
    "replicate": Entry(FUNCTIONS_OF_T_SQL + "replicate"),
    "schema_name": Entry(FUNCTIONS_OF_T_SQL + "schema-name", SYSNAME, "NULL for a wrong id."),
    "sql_variant_property": Entry(FUNCTIONS_OF_T_SQL + "sql-variant-property", "sql_variant", "BaseType is a name."),
    "substring": Entry(FUNCTIONS_OF_T_SQL + "substring"),
    "type_name": Entry(FUNCTIONS_OF_T_SQL + "type-name", SYSNAME, "NULL for a wrong id or a hidden type."),
    "user_name": Entry(FUNCTIONS_OF_T_SQL + "user-name", SYSNAME),
}
FUNCTIONS = {name: entry.types for name, entry in _FUNCTIONS.items()}

# relational-databases/security/permissions-database-engine.md. The one for performance is from 2022.
PERMISSIONS = {
    "SELECT", "UNMASK", "VIEW ANY DATABASE", "VIEW CHANGE TRACKING", "VIEW DATABASE PERFORMANCE STATE",
    "VIEW DATABASE STATE", "VIEW DEFINITION",
}  # fmt: skip

# relational-databases/errors-events/includes/sql-server-{2016,2022}-database-engine-events-and-errors-*.md
ERRORS = {
    102: "bad syntax",
    195: "no such function",
    207: "no such column",
    208: "no such object",
    229: "denied on an object",
    230: "denied on a column",
    241: "not a date or a time",
    262: "denied in a database",
    297: "denied an action",
    300: "denied on an object",
    596: "the session was killed",
    701: "out of memory",
    904: "the server is starting or stopping",
    916: "the login has no access to the database",
    921: "the database is not recovered yet",
    922: "the database is being recovered",
    927: "the database is being restored",
    942: "the database is offline",
    952: "the database is in transition",
    976: "the replica allows no queries",
    978: "the replica allows only read-only intent",
    983: "the replica is neither primary nor secondary",
    1204: "out of locks",
    1205: "a deadlock's victim",
    1222: "a lock timed out",
    1718: "tracking is off for the database",
    2627: "a duplicate key, which it quotes",
    2715: "no such type",
    2801: "an object changed since it was compiled",
    2812: "no such procedure",
    3952: "snapshots are not allowed",
    3956: "snapshots are still being switched on",
    3957: "snapshots were off when the transaction began",
    3958: "a row's version is gone",
    3961: "an object changed during the snapshot",
    3966: "the version store was shrunk",
    3989: "no transaction descriptor",
    4060: "the login's database cannot be opened",
    4711: "a captured table cannot be truncated",
    4900: "a tracked table cannot be switched",
    4997: "tracking needs a primary key",
    6005: "the server is stopping",
    8003: "too many parameters",
    8645: "a wait for memory timed out",
    8649: "the estimated cost is above the query governor's limit",
    10928: "a resource limit is reached",
    10929: "the server is too busy",
    18401: "login failed during an upgrade",
    18456: "login failed",
    18470: "the login is disabled",
    18486: "the login is locked",
    18487: "the password has expired",
    18488: "the password must be changed",
    22105: "tracking is off for the table",
    22117: "a secondary has no Change Tracking",
    22901: "CDC is off for the database",
    22926: "the capture instance exists",
    22962: "the table has two capture instances",
    22964: "the low-water mark is no captured commit",
    40143: "the replica is not the primary",
    40197: "the service failed; try again",
    40501: "the service is busy",
    40613: "the database is unavailable",
    49918: "out of resources; try again",
}
