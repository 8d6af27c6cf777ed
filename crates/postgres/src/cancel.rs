//! A client cancels a query through a second connection, with a key that the first was given.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::{BackendKeyData, SecretKey};
use tokio::sync::watch;
use uuid::Uuid;

/// A connection's id and its secret.
type Key = (i32, Bytes);

#[derive(Clone, Default)]
pub(crate) struct Cancels(Arc<Mutex<HashMap<Key, watch::Sender<()>>>>);

/// One connection's. Its key works until this is dropped.
pub(crate) struct Cancel {
    cancels: Cancels,
    id: i32,
    secret: SecretKey,
    pub signal: watch::Receiver<()>,
}

impl Cancels {
    pub fn enrol(&self) -> Cancel {
        // Neither part has a UUID's fixed bits.
        let (random, (sender, signal)) = (Uuid::new_v4().as_u128(), watch::channel(()));
        let (id, secret) = ((random >> 97) as i32, SecretKey::I32(random as i32));
        self.0.lock().insert((id, secret.to_bytes()), sender);
        Cancel { cancels: self.clone(), id, secret, signal }
    }

    pub fn request(&self, request: &CancelRequest) {
        if let Some(sender) = self.0.lock().get(&(request.pid, request.secret_key.to_bytes())) {
            sender.send_replace(());
        }
    }
}

impl Cancel {
    pub fn key(&self) -> BackendKeyData {
        BackendKeyData::new(self.id, self.secret.clone())
    }
}

impl Drop for Cancel {
    fn drop(&mut self) {
        self.cancels.0.lock().remove(&(self.id, self.secret.to_bytes()));
    }
}
