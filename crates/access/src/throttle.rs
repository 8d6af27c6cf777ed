//! Slows down the guessing of passwords.
//!
//! Failures count against an address, so that nobody can lock a user out from elsewhere.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use quick_cache::unsync::Cache;
use tokio::time::Instant;

use crate::Denied;

/// Failures that cost no wait: for one login from one address, and for all logins from one address.
const FREE_PER_LOGIN: u32 = 5;
const FREE_PER_ADDRESS: u32 = 30;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15 * 60);
const REMEMBERED: usize = 100_000;

pub(crate) struct Throttle {
    /// By address, and by the hash of a login or none for all.
    failures: Cache<(IpAddr, Option<u64>), (u32, Instant)>,
    hasher: RandomState,
    pub total: u64,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { failures: Cache::new(REMEMBERED), hasher: RandomState::new(), total: 0 }
    }
}

impl Throttle {
    /// Whether this login may be tried from there, or with none, any login.
    pub fn check(&self, from: IpAddr, login: Option<&str>) -> Result<(), Denied> {
        let Some((count, last)) = self.recent(from, login) else { return Ok(()) };
        let Some(beyond) = count.checked_sub(if login.is_some() { FREE_PER_LOGIN } else { FREE_PER_ADDRESS })
        else {
            return Ok(());
        };
        let wait = Duration::from_secs(1 << beyond.min(16)).min(LONGEST_WAIT).saturating_sub(last.elapsed());
        if wait.is_zero() { Ok(()) } else { Err(Denied::Throttled(wait)) }
    }

    /// A success does not clear the count, or one honest client would cover for a guesser at its address.
    pub fn count_failure(&mut self, from: IpAddr, login: &str) {
        self.total += 1;
        for login in [Some(login), None] {
            let count = self.recent(from, login).map_or(1, |(count, _)| count.saturating_add(1));
            self.failures.insert(self.key(from, login), (count, Instant::now()));
        }
    }

    fn recent(&self, from: IpAddr, login: Option<&str>) -> Option<(u32, Instant)> {
        self.failures
            .get(&self.key(from, login))
            .copied()
            .filter(|(_, last)| last.elapsed() < FORGOTTEN_AFTER)
    }

    fn key(&self, from: IpAddr, login: Option<&str>) -> (IpAddr, Option<u64>) {
        let network = match from.to_canonical() {
            // One machine has a whole /64 to choose from.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        (network, login.map(|login| self.hasher.hash_one(login)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_doubles_up_to_a_minute_and_holds_only_that_login_and_network() {
        let mut throttle = Throttle::default();
        let [here, neighbour, elsewhere] =
            ["fd00::1", "fd00::2", "fd00:1::1"].map(|text| text.parse().unwrap());
        let mut waits = Vec::new();
        for _ in 0..12 {
            throttle.count_failure(here, "ola");
            assert!(
                throttle.check(elsewhere, Some("ola")).is_ok() && throttle.check(here, Some("kari")).is_ok()
            );
            let wait = match throttle.check(neighbour, Some("ola")) {
                Err(Denied::Throttled(wait)) => wait,
                _ => Duration::ZERO,
            };
            waits.push(wait.as_secs());
            tokio::time::advance(wait).await;
            assert!(throttle.check(here, Some("ola")).is_ok());
        }
        assert_eq!(waits, [0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60]);

        (0..18).for_each(|n| throttle.count_failure(here, &n.to_string()));
        assert!(throttle.check(here, None).is_err());
        tokio::time::advance(FORGOTTEN_AFTER).await;
        throttle.count_failure(here, "ola");
        assert!(throttle.check(here, Some("ola")).is_ok());
    }
}
