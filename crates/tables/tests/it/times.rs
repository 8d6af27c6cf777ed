use annals_tables::{DateOrder, TimeError, parse_time};
use jiff::tz::TimeZone;

use crate::support::{Sample, assert_mentions, csv};

fn column(values: &[&str]) -> Sample {
    csv(values.iter().fold("k;at\n".to_owned(), |text, value| format!("{text}x;{value}\n"))).timed()
}

#[track_caller]
fn assert_all_mean(instant: &str, spellings: &str) {
    for text in spellings.split('|') {
        assert_eq!(
            parse_time(text, &TimeZone::UTC).map(|time| time.to_string()),
            Ok(instant.into()),
            "{text}"
        );
    }
}

#[test]
fn usual_spellings_give_the_same_instant() {
    assert_all_mean(
        "2024-01-31T14:30:00Z",
        "2024-01-31T14:30:00Z|2024-01-31 14:30| 2024-01-31t14:30z |2024-01-31 14:30:00 UTC|\
         2024-01-31T20:00+05:30|2024-01-31 09:30:00 -0500|2024-01-31 15:30:00+01|2024-01-31 15:30 GMT+1|\
         2024-01-31T15:30+01:00[Europe/Paris]|2024-01-31 14:30:00 +0000 UTC|2024/01/31 14:30:00.000|\
         31.01.2024, 14:30|31/01/2024 14:30|1/31/2024 2:30 PM|1/31/24 2:30:00\u{202f}p.m.|\
         31 Jan 2024 14:30|January 31st, 2024 at 2:30pm|31-JAN-24 14:30|31/Jan/2024:14:30:00 +0000|\
         Wed, 31 Jan 2024 14:30:00 GMT|Wed, 31 Jan 2024 09:30:00 EST|Wed Jan 31 14:30:00 UTC 2024|\
         Wed Jan 31 2024 15:30:00 GMT+0100 (CET)|20240131T143000Z|20240131143000|202401311430|\
         1706711400|1706711400000|1706711400000000|1706711400000000000",
    );
    assert_all_mean(
        "2024-01-31T00:00:00Z",
        "2024-01-31|2024/1/31|20240131|31.1.2024|31. 1. 2024|Jan 31, 2024|\
         31st of January 2024|1/31/2024 12:00 AM",
    );
    assert_all_mean("2024-01-31T14:30:00.25Z", "2024-01-31T14:30:00,25Z|1706711400.25|1706711400250");
    assert_all_mean("2024-01-31T12:00:00.123456789Z", "2024-01-31 12:00:00.123456789 PM");
}

#[test]
fn what_is_not_one_instant_is_refused_with_its_cause() {
    let refused = |cause: fn(String) -> TimeError, texts: &str| {
        for text in texts.split('|') {
            assert_eq!(parse_time(text, &TimeZone::UTC), Err(cause(text.into())));
        }
    };
    refused(TimeError::AmbiguousOrder, "01/02/2024|01.02.2024|31.01.24");
    refused(TimeError::NoSuchDate, "2023-02-29|31/31/2024|2024-31-01");
    refused(TimeError::UnclearNumber, "45322|45322.5|2024|01022024|2024013114|202413011030");
    refused(TimeError::UnclearZone, "2024-01-31 10:00 IST");
    refused(
        TimeError::Unrecognised,
        "|soon|14:30|2024-01|Jan 2024|2024-01-31 25:00|2024-01-31 13:00 PM|2024-01-31 10|2024-01-31 10:5|\
         2024-01-31T10:00+25:00|2024-01-31T10:00[Europe/Paris]|2024-01-31 10:00é",
    );
}

#[test]
fn one_value_anywhere_settles_the_order_of_a_column() {
    assert_eq!(column(&["01/02/2024", "13/02/2024"]).times()[0], "2024-02-01T00:00:00Z");
    assert_eq!(column(&["01/02/2024", "2024-05-06", "02/13/2024"]).times()[0], "2024-01-02T00:00:00Z");
    assert_eq!(column(&["1/2/24", "1/13/24"]).times()[0], "2024-01-02T00:00:00Z");
    assert_eq!(column(&["03/03/2024"]).times(), ["2024-03-03T00:00:00Z"]);
}

#[test]
fn an_order_that_nothing_settles_needs_the_option() {
    let doubtful = || column(&["01/01/2024", "01/02/2024", "99/99/2024"]);
    assert_mentions(&doubtful().error(), &["line 3", "\"at\"", "01/02/2024", "--date-order"]);
    assert_eq!(doubtful().with(|o| o.date_order = Some(DateOrder::Mdy)).times()[1], "2024-01-02T00:00:00Z");
    let short = column(&["24/01/31"]).with(|o| o.date_order = Some(DateOrder::Ymd));
    assert_eq!(short.times(), ["2024-01-31T00:00:00Z"]);
}

#[test]
fn mixed_orders_are_refused_and_with_the_option_are_bad_rows() {
    let mixed = || column(&["01/02/2024", "13/02/2024", "02/13/2024"]);
    assert_mentions(&mixed().error(), &["line 4", "02/13/2024", "line 3", "13/02/2024", "--date-order"]);
    let times = mixed().with(|o| o.date_order = Some(DateOrder::Dmy)).times();
    assert_eq!(times[1], "2024-02-13T00:00:00Z");
    assert_mentions(&times[2], &["line 4, column \"at\"", "--date-order"]);
}

#[test]
fn a_zone_applies_only_without_an_offset_and_clock_changes_are_bad_rows() {
    let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let values = ["2024-07-01 12:00", "2024-07-01 12:00Z", "2024-03-31 02:30", "2024-10-27 02:30", ""];
    let times = column(&values).with(|o| o.zone = Some(berlin)).times();
    assert_eq!(times[..2], ["2024-07-01T10:00:00Z", "2024-07-01T12:00:00Z"]);
    assert_mentions(&times[2], &["line 4", "never happened"]);
    assert_mentions(&times[3], &["line 5", "twice"]);
    assert_eq!(times[4], "line 6, column \"at\": the time is missing");
}

#[test]
fn a_date_starts_when_its_day_does_even_if_midnight_is_skipped() {
    let havana = TimeZone::posix("CST5CDT,M3.2.0/0,M11.1.0/1").unwrap();
    assert_eq!(parse_time("2024-03-10", &havana).unwrap().to_string(), "2024-03-10T05:00:00Z");
}
