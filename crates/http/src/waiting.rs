//! An append's `wait_for`, for those who query a model's database themselves.

use std::time::Duration;

use annals_consumers::Status;
use annals_node::Session;
use annals_store::Position;
use http::Uri;
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};

use crate::Problem;
use crate::query::{self, Parameters, USUAL_WAIT};

#[derive(Default, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Waiting {
    /// Answer once these models, with commas between them, have the events.
    #[param(value_type = Option<String>)]
    wait_for: Vec<String>,
    /// For at most this long. The default is `5s`.
    #[param(value_type = Option<String>)]
    wait: Duration,
}

/// What an append that has waited adds to its answer.
#[derive(Serialize, ToSchema)]
pub struct Waited {
    /// The events are stored, whatever became of the wait.
    committed: bool,
    /// The models that do not have them yet, each as in `/v1/consumers`.
    #[schema(value_type = Vec<Object>)]
    behind: Vec<Status>,
}

impl Waiting {
    /// A model that does not exist is refused now, while nothing is stored.
    pub fn parse(session: &Session, uri: &Uri) -> Result<Self, Problem> {
        if uri.query().is_none() {
            return Ok(Self::default());
        }
        let given = Parameters::among(uri, &["wait_for", "wait"])?;
        let mut wait_for: Vec<_> = given
            .all("wait_for")
            .flat_map(|names| names.split(','))
            .map(|name| name.trim().to_owned())
            .collect();
        wait_for.sort();
        wait_for.dedup();
        session.check_models(&wait_for)?;
        Ok(Self { wait_for, wait: given.duration("wait", query::LONGEST_WAIT)?.unwrap_or(USUAL_WAIT) })
    }

    pub async fn until(&self, session: &Session, position: Position) -> Option<Waited> {
        if self.wait_for.is_empty() {
            return None;
        }
        Some(Waited {
            committed: true,
            behind: Box::pin(session.wait_for_models(&self.wait_for, position, self.wait)).await,
        })
    }
}
