//! The types and values of a prepared statement's parameters.

use std::sync::Arc;

use annals_analytics::sql::Parameters;
use arrow_pg::datatypes::df::deserialize_parameters_with_server_types;
use arrow_pg::datatypes::into_pg_type;
use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{ParamValues, ScalarValue};
use pgwire::api::Type;
use pgwire::api::portal::Portal;
use pgwire::api::results::FieldFormat;
use pgwire::api::stmt::StoredStatement;
use pgwire::messages::extendedquery::Bind;
use postgres_types::Kind;
use uuid::Uuid;

use crate::failure::{BAD_VALUE, Failure, NOT_SUPPORTED, OVER_LIMIT, PROTOCOL};
use crate::rows::format_at;

/// One parameter's type, on the wire and in the query.
#[derive(Clone)]
pub(crate) struct Slot {
    pub sent_as: Type,
    pub used_as: DataType,
}

/// The types that the client has named.
pub(crate) fn declared(oids: &[u32]) -> Result<Parameters<DataType>, Failure> {
    let named = (1..).zip(oids).filter(|(_, oid)| ![0, Type::UNKNOWN.oid()].contains(oid));
    let one = |(number, oid): (u32, &u32)| {
        let unknown = || {
            Failure::new(NOT_SUPPORTED, format!("the type of ${number} is not supported; send it as text"))
        };
        Ok((number.to_string(), Type::from_oid(*oid).as_ref().and_then(arrow_type).ok_or_else(unknown)?))
    };
    named.map(one).collect()
}

/// One for each number up to the highest.
pub(crate) fn slots(oids: &[u32], types: &Parameters<DataType>) -> Result<Vec<Slot>, Failure> {
    let number = |name: &String| {
        let cause =
            || Failure::new(OVER_LIMIT, format!("${name} cannot be bound; parameters are $1 to $65535"));
        name.parse::<u16>().map(usize::from).map_err(|_| cause())
    };
    let count = types.keys().try_fold(oids.len(), |count, name| number(name).map(|it| it.max(count)))?;
    let slot = |place: usize| {
        let used_as = types.get(&(place + 1).to_string()).cloned().unwrap_or(DataType::Utf8);
        let named = oids.get(place).and_then(|oid| Type::from_oid(*oid)).filter(|it| *it != Type::UNKNOWN);
        Slot { sent_as: named.or_else(|| into_pg_type(&used_as).ok()).unwrap_or(Type::TEXT), used_as }
    };
    Ok((0..count).map(slot).collect())
}

pub(crate) fn values(bind: &mut Bind, slots: &[Slot]) -> Result<Parameters, Failure> {
    if bind.parameters.len() != slots.len()
        || ![0, 1, slots.len()].contains(&bind.parameter_format_codes.len())
    {
        let cause =
            format!("{} parameters were sent, and the statement has {}", bind.parameters.len(), slots.len());
        return Err(Failure::new(PROTOCOL, cause));
    }
    for (place, (value, slot)) in bind.parameters.iter_mut().zip(slots).enumerate() {
        if let (Some(value), FieldFormat::Binary) = (value, format_at(&bind.parameter_format_codes, place)) {
            match slot.sent_as {
                Type::UUID => {
                    *value =
                        Uuid::from_slice(value).map_err(|it| Failure::new(BAD_VALUE, it))?.to_string().into()
                }
                // Its first byte is a version.
                Type::JSONB => *value = value.slice(value.len().min(1)..),
                _ => {}
            }
        }
    }
    // What is sent as text is read as a literal would be, by a cast.
    let read_as = |(place, slot): (usize, &Slot)| match format_at(&bind.parameter_format_codes, place) {
        FieldFormat::Text if slot.used_as.is_nested() => Some(Type::TEXT_ARRAY),
        FieldFormat::Text if slot.sent_as != Type::BYTEA => Some(Type::TEXT),
        _ if slot.used_as == DataType::Utf8 => Some(Type::TEXT),
        _ => Some(slot.sent_as.clone()),
    };
    let statement = StoredStatement::new(String::new(), (), slots.iter().enumerate().map(read_as).collect());
    let read = Portal::try_new(bind, Arc::new(statement))
        .and_then(|it| deserialize_parameters_with_server_types(&it, &[], &[]));
    let ParamValues::List(values) = read.map_err(|cause| Failure::new(BAD_VALUE, cause))? else {
        unreachable!("the protocol's parameters are numbered");
    };
    let convert = |((number, value), slot): ((u32, ScalarValue), &Slot)| match value.cast_to(&slot.used_as) {
        Ok(value) => Ok((number.to_string(), value)),
        Err(_) => Err(Failure::new(BAD_VALUE, format!("${number} is not a value of type {}", slot.sent_as))),
    };
    (1..).zip(values.into_iter().map(|it| it.value)).zip(slots).map(convert).collect()
}

pub(crate) fn nulls(slots: &[Slot]) -> Parameters {
    let null = |slot: &Slot| ScalarValue::try_from(&slot.used_as).unwrap_or(ScalarValue::Null);
    (1..).zip(slots).map(|(number, slot): (u32, _)| (number.to_string(), null(slot))).collect()
}

fn arrow_type(sent_as: &Type) -> Option<DataType> {
    Some(match *sent_as {
        Type::BOOL => DataType::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 | Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC => DataType::Decimal128(38, 10),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::UUID | Type::JSON | Type::JSONB => {
            DataType::Utf8
        }
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Nanosecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => match sent_as.kind() {
            Kind::Array(element) => DataType::new_list(arrow_type(element)?, true),
            _ => return None,
        },
    })
}
