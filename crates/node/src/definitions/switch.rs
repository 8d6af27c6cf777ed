//! Lets a model's next version take over once it has caught up.

use std::sync::{Arc, Weak};
use std::time::Duration;

use annals_consumers::{Consumer, WaitError};
use annals_store::Position;
use tokio::time::{Instant, sleep, timeout};

use super::models::{self, Model};
use super::{Definitions, Edit};

/// It has caught up when it gets to where the head was within this time. It is then waited for as long again.
const CLOSE_BEHIND: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);

/// Ends when it has switched, or the model has been changed, or the server stops.
pub(super) async fn when_caught_up(definitions: Weak<Definitions>, model: Arc<Model>) {
    let next = model.newest().consumer();
    while let Some(head) = definitions.upgrade().map(|definitions| definitions.store.head()) {
        let began = Instant::now();
        match next.wait_for(head).await {
            Ok(_) if began.elapsed() > CLOSE_BEHIND => {}
            Ok(_) => {
                let (definitions, model) = (definitions.clone(), model.clone());
                tokio::task::spawn_blocking(move || {
                    definitions.upgrade().map(|definitions| switch(&definitions, &model))
                });
                return;
            }
            Err(WaitError::Faulted(_)) if !next.has_stopped() => sleep(RETRY).await,
            Err(_) => return,
        }
    }
}

fn switch(definitions: &Definitions, model: &Arc<Model>) {
    let name = &model.stored.name;
    let switched = definitions.change(|definitions| {
        if !definitions.models.get(name).is_ok_and(|current| Arc::ptr_eq(&current, model)) {
            return Ok((Vec::new(), false));
        }
        definitions.models.runtime.block_on(overtake(model.serving.consumer(), model.newest().consumer()));
        Ok((vec![Edit::Model(name.clone(), models::Edit::Switch)], true))
    });
    match switched {
        Ok(true) => tracing::info!(name, "a model has switched to its new version"),
        Ok(false) => {}
        Err(error) => tracing::error!(name, %error, "a model has not switched to its new version"),
    }
}

/// So that those who do not wait for freshness do not see the model go back.
async fn overtake(old: &Consumer, new: &Consumer) {
    old.halt().await;
    let reached = old.status().map_or(0, |status| status.position);
    timeout(CLOSE_BEHIND, new.wait_for(Position(reached))).await.ok();
}
