//! Errors, with PostgreSQL's codes.

use std::fmt::Display;
use std::io;

use annals_access::Denied;
use annals_analytics::AnalysisError;
use annals_node::Error;
use pgwire::error::ErrorInfo;
use pgwire::messages::PgWireBackendMessage as Reply;

pub(crate) const NOT_SUPPORTED: &str = "0A000";
pub(crate) const BAD_VALUE: &str = "22023";
pub(crate) const CANCELLED: &str = "57014";
pub(crate) const OVER_LIMIT: &str = "54000";
pub(crate) const PROTOCOL: &str = "08P01";

#[derive(Debug)]
pub(crate) struct Failure {
    code: &'static str,
    message: String,
    /// The connection ends with it.
    pub is_fatal: bool,
}

impl Failure {
    pub fn new(code: &'static str, message: impl Display) -> Self {
        Self { code, message: message.to_string(), is_fatal: false }
    }

    pub fn fatal(code: &'static str, message: impl Display) -> Self {
        Self { is_fatal: true, ..Self::new(code, message) }
    }

    pub fn protocol(cause: impl Display) -> Self {
        Self::fatal(PROTOCOL, cause)
    }

    pub fn reply(&self) -> Reply {
        let severity = if self.is_fatal { "FATAL" } else { "ERROR" };
        // The message's end is a zero byte, and it can quote an event.
        let message = self.message.replace('\0', "\\0");
        Reply::ErrorResponse(ErrorInfo::new(severity.to_owned(), self.code.to_owned(), message).into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Denied(Denied::NoLogin | Denied::BadLogin | Denied::Revoked | Denied::Throttled(_)) => {
                return Self::fatal("28P01", error);
            }
            Error::Denied(_) => "42501",
            Error::Analysis(AnalysisError::Invalid(_)) => "42000",
            Error::Analysis(AnalysisError::NotAQuery) => "25006",
            Error::Analysis(AnalysisError::Value(_)) => "22000",
            Error::Analysis(AnalysisError::TimedOut(_)) => CANCELLED,
            Error::Analysis(AnalysisError::OutOfMemory(_)) => "53200",
            Error::Analysis(AnalysisError::Busy(_)) => "53000",
            _ => "XX000",
        };
        Self::new(code, error)
    }
}

impl From<AnalysisError> for Failure {
    fn from(error: AnalysisError) -> Self {
        Error::from(error).into()
    }
}

impl From<Denied> for Failure {
    fn from(error: Denied) -> Self {
        Error::from(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::fatal("08006", error)
    }
}
