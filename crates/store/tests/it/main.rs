//! The store, through its public interface.

mod appends;
mod faulty_disk;
mod following;
mod format;
mod model;
mod owners;
mod random;
mod reads;
mod recovery;
mod simulation;
mod support;
