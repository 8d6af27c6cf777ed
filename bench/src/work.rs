//! The timed work. It is the same for every contender, and fails if a result is wrong.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio::task::spawn_local;

use crate::contenders::{Check, Connection, Contender, Stream};
use crate::data::{EVENT_BYTES, Log, Tally};

/// A writer moves on to a new stream after this many appends.
const APPENDS_PER_STREAM: u64 = 10;

fn new_stream() -> Stream {
    static MADE: AtomicU64 = AtomicU64::new(0);
    Stream { name: format!("cart-{}", MADE.fetch_add(1, Ordering::Relaxed)), len: 0, position: None }
}

pub async fn load(contender: &dyn Contender, log: Log) -> Result<()> {
    let mut connection = contender.connect().await?;
    for start in (0..log.events()).step_by(1000) {
        let events: Vec<_> = (start..log.events().min(start + 1000)).map(|n| log.event(n)).collect();
        connection.load(&events).await?;
    }
    contender.settle().await
}

/// Runs `work` on `count` connections at once until a deadline. Returns what they counted per second, and the
/// rest of what each returned.
pub async fn together<T: 'static, F: Future<Output = Result<(u64, T)>> + 'static>(
    contender: &dyn Contender,
    count: usize,
    duration: Duration,
    mut work: impl FnMut(Box<dyn Connection>, Instant) -> F,
) -> Result<(f64, Vec<T>)> {
    let connections = try_join_all((0..count).map(|_| contender.connect())).await?;
    let started = Instant::now();
    let tasks = connections.into_iter().map(|connection| spawn_local(work(connection, started + duration)));
    let (counts, rest): (Vec<u64>, Vec<T>) = try_join_all(tasks).await?.into_iter().collect::<Result<_>>()?;
    Ok((counts.iter().sum::<u64>() as f64 / started.elapsed().as_secs_f64(), rest))
}

#[derive(Clone, Copy)]
pub struct Appends {
    pub writers: usize,
    pub events: u64,
    pub check: Check,
}

impl Appends {
    /// Events a second. With `stores`, each writer's first and last streams are then read back.
    pub async fn run(self, contender: &dyn Contender, duration: Duration, stores: bool) -> Result<f64> {
        let (rate, written) = together(contender, self.writers, duration, |mut connection, end| async move {
            let (mut count, mut kept) = (0, Vec::new());
            while Instant::now() < end {
                let (mut stream, first) = (new_stream(), fastrand::u64(..1 << 32));
                while stream.len < APPENDS_PER_STREAM * self.events
                    && (stream.len == 0 || Instant::now() < end)
                {
                    let next = first + stream.len;
                    connection.append(&mut stream, next..next + self.events, self.check).await?;
                }
                count += stream.len;
                kept.truncate(1);
                kept.push((stream, first));
            }
            Ok((count, kept))
        })
        .await?;

        let mut connection = contender.connect().await?;
        for (stream, first) in written.into_iter().flatten().filter(|_| stores) {
            let read = connection.read_stream(&stream.name).await?;
            ensure!(
                read == Tally::of(first..first + stream.len),
                "{} does not hold what was appended",
                stream.name
            );
        }
        Ok(rate)
    }
}

/// Events a second, over whole reads of the log.
pub async fn read_log(contender: &dyn Contender, expected: Tally, duration: Duration) -> Result<f64> {
    let reading = together(contender, 1, duration, |mut connection, end| async move {
        let mut count = 0;
        while count == 0 || Instant::now() < end {
            ensure!(connection.read_log().await? == expected, "the log is not what was loaded");
            count += expected.events;
        }
        Ok((count, ()))
    });
    Ok(reading.await?.0)
}

/// Reads a second, by 16 readers, of streams picked at random from `streams`.
pub async fn read_streams(
    contender: &dyn Contender,
    streams: std::rc::Rc<[(String, Tally)]>,
    duration: Duration,
) -> Result<f64> {
    let reading = together(contender, 16, duration, |mut connection, end| {
        let streams = streams.clone();
        async move {
            let mut count = 0;
            while Instant::now() < end {
                let (name, expected) = &streams[fastrand::usize(..streams.len())];
                ensure!(connection.read_stream(name).await? == *expected, "{name} is not what was loaded");
                count += 1;
            }
            Ok((count, ()))
        }
    });
    Ok(reading.await?.0)
}

/// The median and 99th percentile, in milliseconds, from starting an append to a subscriber having it.
/// The server has been idle for a millisecond or so before each.
pub async fn latency(contender: &dyn Contender, duration: Duration) -> Result<[f64; 2]> {
    let mut stream = new_stream();
    let mut writer = contender.connect().await?;
    let mut events = contender.connect().await?.follow(&stream.name).await?;
    let mut times = Vec::new();
    let end = Instant::now() + duration;
    while Instant::now() < end {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let (sample, started) = (stream.len, Instant::now());
        let delivery =
            async { Ok((events.try_next().await?.context("the subscription ended")?, started.elapsed())) };
        let ((), (got, took)) =
            tokio::try_join!(writer.append(&mut stream, sample..sample + 1, Check::Revision), delivery)?;
        ensure!(got == Tally::of([sample]), "the subscriber got another event");
        times.push(took.as_secs_f64() * 1e3);
    }
    Ok(percentiles(times))
}

pub fn percentiles(mut times: Vec<f64>) -> [f64; 2] {
    times.sort_by(f64::total_cmp);
    [times[times.len() / 2], times[times.len() * 99 / 100]]
}

/// Writes one event's bytes and syncs them, in a file that need not grow.
fn bare_syncs(folder: &Path) -> Result<impl FnMut() -> std::io::Result<()>> {
    const SIZE: u64 = 16 << 20;

    let file: File = tempfile::tempfile_in(folder)?;
    (0..SIZE).step_by(4096).try_for_each(|offset| file.write_all_at(&[0; 4096], offset))?;
    file.sync_all()?;
    let mut offset = 0;
    Ok(move || {
        offset = (offset + EVENT_BYTES as u64) % (SIZE - 4096);
        file.write_all_at(&[1; EVENT_BYTES], offset)?;
        file.sync_data()
    })
}

/// How many bare syncs the disk does in a second.
pub fn sync_rate(folder: &Path, duration: Duration) -> Result<f64> {
    let mut sync = bare_syncs(folder)?;
    let (started, mut count) = (Instant::now(), 0);
    while started.elapsed() < duration {
        sync()?;
        count += 1;
    }
    Ok(f64::from(count) / started.elapsed().as_secs_f64())
}

/// The floor under [`latency`]: a bare sync, after the same pause.
pub async fn sync_latency(folder: &Path, duration: Duration) -> Result<[f64; 2]> {
    let mut sync = bare_syncs(folder)?;
    let (end, mut times) = (Instant::now() + duration, Vec::new());
    while Instant::now() < end {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let started = Instant::now();
        sync()?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok(percentiles(times))
}
