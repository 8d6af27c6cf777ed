//! One running Annals server, apart from its sockets: its settings, its store, and the operations that
//! every front end calls. Front ends only translate; a rule that two of them need lives here or below.

mod import;
mod node;
mod settings;
mod subscription;

pub use import::{ImportEvent, Imported};
pub use node::{Node, StartError};
pub use settings::{Settings, SettingsError};
pub use subscription::{Filter, Subscription, SubscriptionError, Update};
