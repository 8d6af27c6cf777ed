//! PostgreSQL's meaning for the types and settings where DataFusion has another or none.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use datafusion_pg_catalog::pg_catalog::oid_type_planner::PgOidTypePlanner;

use super::function::{Argument, field, function};
use crate::columns::json_field;

/// The release of PostgreSQL that clients are told of. They choose their queries of the catalogue by it.
pub const SERVER_VERSION: &str = "15.0";

/// The value of one of PostgreSQL's settings that clients ask for. None can be changed.
pub fn setting(name: &str) -> Option<&'static str> {
    Some(match &*name.to_lowercase() {
        "server_version" => SERVER_VERSION,
        "server_version_num" => "150000",
        "server_encoding" | "client_encoding" => "UTF8",
        "timezone" | "time zone" => "UTC",
        "datestyle" => "ISO, MDY",
        "intervalstyle" => "postgres",
        "search_path" => "public",
        "max_identifier_length" => "63",
        "transaction_isolation" | "transaction isolation level" | "default_transaction_isolation" => {
            "read committed"
        }
        "standard_conforming_strings" | "integer_datetimes" | "transaction_read_only" => "on",
        "is_superuser" => "off",
        _ => return None,
    })
}

pub(super) fn functions() -> [Arc<ScalarUDF>; 2] {
    let version = |_: &[Argument], _| -> Result<ArrayRef> {
        let version = format!("PostgreSQL {SERVER_VERSION} (Annals {})", env!("CARGO_PKG_VERSION"));
        Ok(Arc::new(StringArray::from(vec![version])))
    };
    let current_setting = |arguments: &[Argument], _| -> Result<ArrayRef> {
        let value = |name| setting(name).ok_or_else(|| exec_datafusion_err!("there is no setting {name}"));
        let names = arguments[0].texts()?;
        Ok(Arc::new(names.iter().map(|name| name.map(value).transpose()).collect::<Result<StringArray>>()?))
    };
    [
        function("version", Some(0), |_| field(DataType::Utf8), version),
        function("current_setting", Some(1), |_| field(DataType::Utf8), current_setting),
    ]
    .map(Arc::new)
}

#[derive(Debug)]
pub(super) struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok(Some(Arc::new(match written {
            ast::DataType::JSON | ast::DataType::JSONB => json_field(""),
            ast::DataType::Uuid => field(DataType::Utf8),
            // DataFusion's has only 7 digits.
            ast::DataType::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..)) => {
                field(DataType::Float64)
            }
            // Its nanoseconds end in the year 2262.
            ast::DataType::Timestamp(None, zone) => {
                let has_zone = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
                field(DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "UTC".into())))
            }
            other => return PgOidTypePlanner.plan_type_field(other),
        })))
    }
}
