//! A caller's management of the server itself.

use annals_access::Duty;

use crate::{Error, LogLevel, Session};

impl Session {
    /// Whether the server needs logins.
    pub fn has_logins(&self) -> bool {
        self.parts().has_logins
    }

    /// Only checks that the caller may manage the server, for a request that leaves nothing to do.
    pub fn check_operator(&self) -> Result<(), Error> {
        Ok(self.caller().check(Duty::Operate(None))?)
    }

    /// Stops the server, as SIGTERM does.
    pub fn shut_down(&self) -> Result<(), Error> {
        self.check_operator()?;
        tracing::info!(by = self.caller().login(), "the server was told to stop");
        self.node().begin_stopping();
        Ok(())
    }

    /// How much is logged.
    pub fn log_level(&self) -> Result<LogLevel, Error> {
        self.caller().check(Duty::Monitor)?;
        Ok(*self.parts().log_level.borrow())
    }

    /// Changes how much is logged, until the server stops.
    pub fn set_log_level(&self, level: LogLevel) -> Result<(), Error> {
        self.check_operator()?;
        tracing::info!(by = self.caller().login(), to = ?level, "the log level is being changed");
        self.parts().log_level.send_replace(level);
        Ok(())
    }
}
